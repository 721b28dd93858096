"""What a spec says of the host, against the host as it is now."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from cdiplug.doctor.specs import first_of
from cdiplug.errors import HostError
from cdiplug.finding import Finding
from cdiplug.host.host import Host
from cdiplug.host.source import Entry
from cdiplug.inventory import Inventory

_AGAIN = "generate the spec again"
_Trouble = tuple[str, str, str]  # A finding's type, message and remedy.


def check(inventory: Inventory, spec: str, edits: Sequence[dict[str, Any]], rootless: bool) -> Iterator[Finding]:
    nodes, mounts, hooks = (
        [item for one in edits for item in one.get(key, ())] for key in ("deviceNodes", "mounts", "hooks")
    )
    sources = [mount["hostPath"] for mount in mounts if mount["hostPath"].startswith("/")]  # Not a tmpfs.
    troubles = (
        *_gone(inventory.host, nodes, [*sources, *(hook["path"] for hook in hooks)]),
        *(trouble for node in nodes for trouble in _node(inventory.host, node, rootless)),
        *_nvidia(inventory, {node["path"] for node in nodes}, sources),
    )
    return (Finding(type=kind, subject=spec, message=f"{spec}: {words}", remedy=fix) for kind, words, fix in troubles)


def _gone(host: Host, nodes: Sequence[dict[str, Any]], files: Sequence[str]) -> Iterator[_Trouble]:
    # A node with its type and numbers need not exist, but without its driver it opens nothing.
    paths = [*files, *(_source(node) for node in nodes if node.get("type") != "p")]
    if gone := [path for path in dict.fromkeys(paths) if not _stat(host, path)]:
        yield "path-gone", f"the host has no {first_of(gone)}", _AGAIN


def _node(host: Host, node: dict[str, Any], rootless: bool) -> Iterator[_Trouble]:
    path, major, minor = _source(node), node.get("major"), node.get("minor", 0)
    entry = _stat(host, path)
    if entry is None or node.get("type") == "p":
        return
    if entry.type in ("dir", "file", "socket"):
        yield "path-gone", f"{path} is no longer a device node", "remove it, and reload the driver"
    elif major and (major, minor) != (entry.major, entry.minor):
        yield "numbers-moved", f"{path} is stored as {major}:{minor}, and is {entry.major}:{entry.minor} now", _AGAIN
    elif rootless and entry.mode & 0o006 != 0o006:
        by_group = entry.gid and entry.mode & 0o060 == 0o060
        remedy = f"join the group {entry.gid}, and pass `--group-add keep-groups`" if by_group else "widen its mode"
        yield "permissions", f"{path} has mode {entry.mode:04o}, so a rootless container cannot open it", remedy


def _nvidia(inventory: Inventory, nodes: set[str], sources: Sequence[str]) -> Iterator[_Trouble]:
    """Other tools write most of NVIDIA's specs, and these two faults are the ones that they are left with."""
    if "/dev/nvidiactl" in nodes and "/dev/nvidia-uvm" not in nodes:
        yield "no-uvm", "CUDA cannot start without /dev/nvidia-uvm", f"run `nvidia-modprobe -u -c 0`, and {_AGAIN}"
    loaded = next((one.driver_version for one in inventory.devices if "/dev/nvidia" in " ".join(one.nodes)), None)
    versions = (re.search(r"/lib(?:cuda|nvidia-ml)\.so\.([0-9]+\.[0-9.]+)$", path) for path in sources)
    if loaded and (other := next((match[1] for match in versions if match and match[1] != loaded), None)):
        yield "driver-mismatch", f"its libraries are of driver {other}, and {loaded} is loaded", _AGAIN


def _source(node: dict[str, Any]) -> str:
    return str(node.get("hostPath") or node["path"])


def _stat(host: Host, path: str) -> Entry | None:
    try:
        return host.stat(path.removeprefix(host.runtime_path("")))
    except HostError:
        return None
