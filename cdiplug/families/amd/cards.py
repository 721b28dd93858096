"""One device for each KFD agent, since MI300's partitions are no PCI functions; and their readings."""

import re
from collections.abc import Mapping, Sequence

from cdiplug.device import Device
from cdiplug.edits import Edits
from cdiplug.families import drm, kfd, sensors
from cdiplug.families.findings import Findings, pci_fields, required_node
from cdiplug.families.manager import Probe
from cdiplug.health import Health, State
from cdiplug.host import pci
from cdiplug.host.host import Host

_PLATFORM = "/sys/devices/platform"


def probe(host: Host, bound: Sequence[pci.Function], findings: Findings) -> Probe:
    addresses, agents = {function.address for function in bound}, dict[str, list[kfd.Agent]]()
    for one in sorted(kfd.agents(host, "1002"), key=lambda one: one.address):
        agents.setdefault(one.address if one.address in addresses else f"{one.address[:-1]}0", []).append(one)
    # MI300 has nodes for eight partitions at all times. Only those that KFD lists are real.
    spare = {
        name: host.names(f"{_PLATFORM}/{name}/drm", r"card\d+|renderD\d+")
        for name in host.names(_PLATFORM, r"amdgpu_xcp_\d+")
    }
    owners = {f"/dev/dri/{nodes[-1]}": name for name, nodes in spare.items() if nodes}
    units = [(card, agent) for card in bound for agent in agents.get(card.address) or (None,)]
    devices = []
    for index, (function, agent) in enumerate(units):
        with findings.about(function.address):
            name = owners.get(agent.render_node) if agent else None
            paths = [f"/dev/dri/{node}" for node in spare[name]] if name else drm.node_paths(host, function)
            if agent and agent.render_node not in paths:
                paths = [agent.render_node]
            nodes = tuple(required_node(host, path, "reload the amdgpu module") for path in paths)
            split = len(agents.get(function.address, ())) > 1
            # Partitions share their card's unique id.
            uuid = f"GPU-{agent.unique_id:016x}" if agent and agent.unique_id and not split else None
            devices.append(
                Device(
                    kind=findings.kind,
                    id=f"{function.address}/xcp{agent.address[-1]}" if agent and split else function.address,
                    index=index,
                    parent=function.address if split else None,
                    aliases=tuple(filter(None, (uuid, name))),
                    pci=function.address,
                    uuid=uuid,
                    model=host.read(f"{function.path}/product_name") or pci.model_name(host, function),
                    memory_bytes=(agent and agent.memory_bytes)
                    or host.read_int(f"{function.path}/mem_info_vram_total")
                    or None,
                    driver_version=host.read("/sys/module/amdgpu/version"),
                    edits=Edits(nodes=nodes or drm.required_nodes(host, function)),
                    **pci_fields(function),
                )
            )
    # A card that KFD does not support still renders and encodes.
    control = kfd.control_node(host, findings, "amdgpu") if agents else Edits()
    return findings.probe(devices, [Edits(env={"AMD_VISIBLE_DEVICES": "void"}), control])


def health(host: Host, devices: Sequence[Device]) -> Mapping[str, Health]:
    def one(device: Device) -> Health:
        folder, found = pci.path(device.pci), sensors.hwmon(host, device.pci)
        faults: list[tuple[State, str]] = sensors.no_temperature(found, None)
        for name in host.names(f"{folder}/ras", r"\w+_err_count"):
            if match := re.search(r"ue: *([1-9]\d*)", host.read(f"{folder}/ras/{name}") or ""):
                faults.append(("unhealthy", f"{match[1]} uncorrectable errors in {name.removesuffix('_err_count')}"))
        # These two are the whole card's.
        busy, used = (
            None if device.parent else host.read_int(f"{folder}/{name}")
            for name in ("gpu_busy_percent", "mem_info_vram_used")
        )
        return Health(sensors=found, utilization_percent=busy, memory_used_bytes=used).with_faults(faults)

    return sensors.each(host, devices, one)
