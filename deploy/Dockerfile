# From the top of a clone: docker build -f deploy/Dockerfile -t cdiplug .
# The image holds no vendor's software: the host's own tools run chrooted in the host.
FROM python:3.12-slim
COPY setup.cfg pyproject.toml README.md LICENSE /source/
COPY cdiplug /source/cdiplug
RUN pip install --no-cache-dir /source && rm -r /source
ENTRYPOINT ["cdiplug"]
