"""Leaving out the devices that the operator excluded, and shifting no other."""

from collections.abc import Iterable

import attrs

from cdiplug.address import pci_address
from cdiplug.device import Device, Problem
from cdiplug.families.manager import Probe
from cdiplug.request import spelling


def without(probe: Probe, kind: str, exclude: Iterable[str]) -> Probe:
    """An excluded card takes its parts and its problems along."""
    names = {spelling(name.strip().removeprefix(f"{kind}=")) for name in exclude}
    everything = (*probe.devices, *probe.withheld)
    unmatched = names.difference(*map(_handles, everything), (spelling(found.subject) for found in probe.problems))
    names |= {card.id for card in probe.withheld if _handles(card) & names}
    problems = [problem for problem in probe.problems if spelling(problem.subject) not in names]

    def report(subject: str, message: str, remedy: str) -> None:
        problems.append(Problem(kind=kind, subject=subject, message=message, remedy=remedy))

    # While a tool fails, a device may lack the very name that excludes it.
    by_uuid, by_address = any(name.startswith(("gpu-", "mig-")) for name in unmatched), any(map(pci_address, unmatched))
    unnamed = (device for device in probe.devices if not _handles(device) & names)
    nameless = [device for device in unnamed if (by_uuid and not device.uuid) or (by_address and not device.pci)]
    if nameless:
        for device in nameless:
            names.add(device.names[0])
            lacks, instead = ("UUID", "PCI address") if device.pci else ("address", "index")
            report(
                device.id, f"{device.name} has no known {lacks}, so it may be the excluded one", f"exclude by {instead}"
            )
    elif probe.devices and not probe.problems:  # Else the name may be a broken card's.
        for name in sorted(unmatched):
            report(
                name, f"the config excludes {name}, but no device has that name", "use one that `cdiplug list` shows"
            )
    devices = tuple(device for device in probe.devices if not _handles(device) & names)
    gone = tuple(device for device in probe.devices if _handles(device) & names)
    if (
        not devices
        and not nameless
        and (gone or (probe.problems and not problems))
        and (probe.complete or not probe.ready)
    ):
        return Probe(withheld=everything)  # The operator wants none of its cards, so its driver does not matter.
    failed = tuple(card for card in probe.failed if not {card.id, card.name} & names)
    return attrs.evolve(
        probe, devices=devices, problems=tuple(problems), withheld=(*probe.withheld, *gone), failed=failed
    )


def _handles(device: Device) -> set[str]:
    return {spelling(name) for name in (*device.names, str(device.index), device.pci or device.id)}
