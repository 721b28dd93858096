"""What `cdiplug generate` does, from Python: refresh_specs.py OUTPUT_DIR [SAMPLE]."""

import sys

import cdiplug

host = cdiplug.Host.sample(sys.argv[2]) if sys.argv[2:] else cdiplug.Host()
inventory = cdiplug.discover(host=host)
report = cdiplug.write_specs(inventory, sys.argv[1])
for file in report.files:
    print(file.action, file.path)
for problem in (*inventory.problems, *report.problems):
    print(f"{problem.message}; {problem.remedy}", file=sys.stderr)
sys.exit(3 if inventory.not_ready else 0)
