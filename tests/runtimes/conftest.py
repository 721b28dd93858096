import pytest

from tests.runtimes import image


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    return image.build(tmp_path_factory.mktemp("image"))
