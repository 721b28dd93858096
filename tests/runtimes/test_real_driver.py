"""Debian's packages of NVIDIA's real user-space driver, under a simulated kernel module."""

import contextlib
import shutil
import subprocess

import pytest

import cdiplug
from tests.runtimes import engines, needs
from tests.sim import nvidia
from tests.sim.tree import Tree


@pytest.fixture(scope="module")
def packages():
    folder = needs.part("nvidia")
    libcuda = next(folder.glob("usr/lib/*/nvidia/current/libcuda.so.*.*"))
    return folder, f"/{libcuda.parents[2].relative_to(folder)}", libcuda.name.removeprefix("libcuda.so.")


@pytest.fixture(scope="module", params=["unpacked", "installed"])
def root(request, packages, tmp_path_factory):
    """Unpacked, nothing leads to the libraries. Installed, alternatives and a real ld.so.cache do."""
    folder, lib, version = packages
    tree = Tree()
    nvidia.add(tree, nvidia.gpus(2), smi=False, libraries=False)
    tree.file("/sys/module/nvidia/version", version)
    if request.param == "installed":
        for name in ("libcuda.so.1", "libnvidia-ml.so.1", "libGLX_nvidia.so.0"):
            tree.link(f"{lib}/{name}", f"/etc/alternatives/nvidia--{name}")
            tree.link(f"/etc/alternatives/nvidia--{name}", f"{lib}/nvidia/current/{name}")
        tree.link("/usr/bin/nvidia-smi", "/etc/alternatives/nvidia--nvidia-smi")
        tree.link("/etc/alternatives/nvidia--nvidia-smi", "/usr/lib/nvidia/current/nvidia-smi")
    root = tree.lay_out(tmp_path_factory.mktemp("debian"), needs.busybox())
    for top in ("usr", "etc"):
        shutil.copytree(folder / top, root / top, symlinks=True, dirs_exist_ok=True)
    if request.param == "installed":
        subprocess.run([needs.program("ldconfig"), "-X", "-r", root], check=True, capture_output=True)
    return root


@pytest.fixture(scope="module")
def inventory(root):
    # The real nvidia-smi finds no C library in this tree, so it fails, and the first spec comes from procfs.
    inventory = cdiplug.discover(host=cdiplug.Host(root, runtime_root=root))
    assert [problem.subject for problem in inventory.problems] == ["nvidia-smi"]
    return inventory


def test_both_halves_of_debians_split_driver_are_found(inventory, root, packages):
    _, lib, version = packages
    mounts = inventory._families["nvidia.com/gpu"].probe.common.mounts
    sources = {mount.container_path: mount.host_path.removeprefix(str(root)) for mount in mounts}
    assert sources[f"{lib}/libcuda.so.1"] == f"{lib}/nvidia/current/libcuda.so.{version}"
    assert sources["/usr/lib64/libnvidia-ml.so.1"] == f"{lib}/nvidia/current/libnvidia-ml.so.{version}"
    assert sources[f"{lib}/libnvidia-glcore.so.{version}"] == f"{lib}/libnvidia-glcore.so.{version}"
    assert sources[f"{lib}/vdpau/libvdpau_nvidia.so.1"] == f"{lib}/nvidia/current/libvdpau_nvidia.so.{version}"
    assert sources["/usr/bin/nvidia-smi"] == "/usr/lib/nvidia/current/nvidia-smi"
    assert sources["/etc/vulkan/icd.d/nvidia_icd.json"] == "/usr/share/vulkan/icd.d/nvidia_icd.json"
    shipped = {
        f"/{path.relative_to(root)}" for path in root.glob(f"usr/lib/**/lib*.so.{version}") if not path.is_symlink()
    }
    assert shipped <= set(sources.values())


@pytest.mark.parametrize("name", ["podman-current", "containerd-2"])
def test_the_real_driver_loads_in_a_container(name, inventory, archive, root):
    cdiplug.write_specs(inventory)
    libraries = ("libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-encode.so.1", "libEGL_nvidia.so.0")
    expected = {f"load:{library}": "loaded" for library in libraries}
    with contextlib.closing(engines.start(name, archive, root / "etc/cdi")) as engine:
        assert engine.check(["nvidia.com/gpu=0"], expected, read_only=True) == expected
        assert "NVIDIA System Management Interface" in engine.run(["nvidia.com/gpu=0"], ["nvidia-smi", "--help"])
