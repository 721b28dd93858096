"""Intel GPUs on i915 and xe. The image brings the user-space driver, so nodes are all that a container needs."""

import contextlib

import attrs

from cdiplug.device import Device
from cdiplug.edits import Edits
from cdiplug.errors import HostError
from cdiplug.families import drm
from cdiplug.families.findings import Findings, pci_fields
from cdiplug.families.manager import Probe
from cdiplug.host import pci
from cdiplug.host.host import Host

_DRIVERS = ("i915", "xe")


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Intel:
    kind = "intel.com/gpu"

    by_path: drm.ByPath = "directory"

    def probe(self, host: Host) -> Probe:
        findings, devices, common = Findings(self.kind), [], []
        gpus = [function for function in pci.scan(host, "8086") if function.pci_class.startswith("03")]
        # A card that is split into virtual functions has given its resources to them.
        offered = [function for function in gpus if not host.read_int(f"{function.path}/sriov_numvfs")]
        for index, function in enumerate(findings.bound(offered, _DRIVERS.__contains__, "i915 or xe")):
            with findings.about(function.address):
                devices.append(self._device(host, function, index))
        if devices:
            with findings.about("/dev/dri/by-path"):
                common.append(drm.by_path_directory(host, self.by_path))
        return findings.probe(devices, common)

    def _device(self, host: Host, function: pci.Function, index: int) -> Device:
        nodes = drm.required_nodes(host, function)
        cards = tuple(name for node in nodes if (name := node.path.rpartition("/")[2]).startswith("card"))
        card = f"{function.path}/drm/{cards[0] if cards else 'card'}"
        integrated = function.address.startswith("0000:00:02.")
        if function.driver == "xe":
            tiles = host.names(function.path, r"tile\d+")
        else:
            # Integrated GPUs have one tile, whatever media engines i915 lists beside it.
            tiles = [] if integrated else host.names(f"{card}/gt", r"gt\d+")
        return Device(
            kind=self.kind,
            id=function.address,
            index=index,
            aliases=cards,
            pci=function.address,
            model=pci.model_name(host, function),
            memory_bytes=None if integrated else _memory(host, function, card, tiles, nodes[-1].path),
            tiles=len(tiles) or 1,
            integrated=integrated,
            driver_version=host.read(f"/sys/module/{function.driver}/version"),
            edits=Edits(nodes=nodes) | drm.by_path_links(host, function, self.by_path),
            **pci_fields(function),
        )


def _memory(host: Host, function: pci.Function, card: str, tiles: list[str], node: str) -> int | None:
    """From the files that out-of-tree drivers have, else from the driver itself."""
    per_tile = (host.read_int(f"{function.path}/{tile}/physical_vram_size_bytes") or 0 for tile in tiles)
    size = sum(per_tile) or (host.read_int(f"{card}/lmem_total_bytes") or 0) * (len(tiles) or 1)
    if not size:
        with contextlib.suppress(HostError):  # A node that will not open must not cost us the card.
            size = host._inspect(node, f"drm-memory {function.driver}", type="char")
    return size if isinstance(size, int) and size > 0 else None
