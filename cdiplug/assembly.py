"""The edits for a known selection of devices, which unlike a static spec can carry visible-index variables."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import attrs

from cdiplug.device import Device
from cdiplug.edits import Edits, appended
from cdiplug.probing import Family


def assemble(
    families: Mapping[str, Family],
    selected: Sequence[Device],
    *,
    mode: str,
    exposed_nodes: Collection[str] | None,
    env: Mapping[str, str] | None,
) -> Edits:
    """``exposed_nodes`` are those that the container has anyway; None means all, as in a privileged one."""
    kinds = dict.fromkeys(device.kind for device in selected)
    edits = Edits.merge([*(families[kind].probe.common for kind in kinds), *(device.edits for device in selected)])
    variables = {} if mode == "none" else _filters(families, selected, mode, exposed_nodes, env or {})
    if env is not None and edits.library_path:
        variables["LD_LIBRARY_PATH"] = appended(env.get("LD_LIBRARY_PATH", ""), edits.library_path)
    return edits | Edits(env=variables)


def _filters(
    families: Mapping[str, Family],
    selected: Sequence[Device],
    mode: str,
    exposed_nodes: Collection[str] | None,
    env: Mapping[str, str],
) -> dict[str, str]:
    ids = {device.id for device in selected}
    nodes = None if exposed_nodes is None else {*exposed_nodes, *(path for device in selected for path in device.nodes)}
    exposed = {
        kind: [
            device
            for device in sorted((*family.probe.devices, *family.probe.withheld), key=lambda device: device.order)
            if device.id in ids or nodes is None or (device.nodes and nodes.issuperset(device.nodes))
        ]
        for kind, family in families.items()
    }
    readers = Counter(name for kind, family in families.items() if exposed[kind] for name in _read_by(family))
    variables: dict[str, str] = {}
    for kind, family in families.items():
        chosen = [device for device in exposed[kind] if device.id in ids and device.kind == kind]
        visibility, filters = getattr(family.manager, "visibility", None), _read_by(family)
        # Filters stack, so a container that has one of its own gets none of ours.
        if not chosen or visibility is None or filters & env.keys():
            continue
        wanted = visibility(*(_as_on_the_host(chosen, family) if mode == "host" else (chosen, exposed[kind])), env)
        # No one value is right for a variable that two families read.
        usable = {name: value for name, value in wanted.items() if readers[name] < 2 and name not in env}
        if filters & usable.keys():
            variables |= usable
    return variables


def _read_by(family: Family) -> frozenset[str]:
    return frozenset(getattr(family.manager, "filters", ()))


def _as_on_the_host(chosen: Sequence[Device], family: Family) -> tuple[list[Device], list[Device]]:
    """A selection and surroundings in which each card's place is its index, and no UUID can stand for it."""
    known = {device.index: device for device in (*family.probe.withheld, *family.probe.devices, *chosen)}
    cards = [known.get(index) or attrs.evolve(chosen[0], id="", index=index) for index in range(max(known) + 1)]
    cards += [card for card in family.probe.withheld if card.index < 0]  # They have none, but a library counts them.
    has_part = any(device.part is not None for device in chosen)  # Only its UUID names a part.
    return [device if has_part else attrs.evolve(device, uuid=None) for device in chosen], cards
