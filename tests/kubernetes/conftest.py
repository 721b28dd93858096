import contextlib

import pytest

from tests.kubernetes.kubelet import Kubelet


@pytest.fixture
def server():
    with contextlib.closing(Kubelet()) as server:
        yield server
