"""Giving cards to a Proxmox VM. The claim comes first and goes last, so a second run settles any failure."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from cdiplug import request
from cdiplug.errors import HostError, InputError, RefusedError
from cdiplug.files import StrPath
from cdiplug.holders.machines import AGENT, is_gone, node_name
from cdiplug.infra.passthrough import Situation
from cdiplug.infra.proxmox_api import DeniedError, Proxmox, Slot, choices, is_active
from cdiplug.inventory import Inventory
from cdiplug.ledger.records import Hold, Ledger, Record

_SLOTS = 16


@attrs.frozen(kw_only=True)
class Change:
    """What was changed in a VM's config, or would be in a dry run."""

    vmid: int
    cards: tuple[str, ...]  # PCI addresses.
    config: Mapping[str, str]  # Empty if it was as it should be.
    pending: bool  # The VM runs, so this takes effect when it next stops and starts.


def attach(
    inventory: Inventory,
    api: Proxmox,
    vmid: int,
    wanted: str,
    *,
    model: str | None = None,
    mdev: str | None = None,
    mapping: str | None = None,
    state_dir: StrPath | None = None,
    dry_run: bool = False,
) -> Change:
    """Claim cards for a VM of this host, and put them in its config: through a mapping where one has just that card."""
    asked, *more = request.parse([wanted])
    if more or not all(text is None or text.replace("-", "").replace("_", "").isalnum() for text in (mdev, mapping)):
        raise InputError("give one request, and plain names for the mdev type and mapping", "as in nvidia.com/gpu:1")
    machines, mappings, ledger = api._machines(), api._mappings(), Ledger(inventory.host, inventory.config, state_dir)
    vm = _local_vm(inventory, machines, vmid)
    if vm is None:
        raise RefusedError(f"there is no VM {vmid} that these credentials may see", "check the id, and VM.Audit")
    config = api._get(f"nodes/{vm['node']}/qemu/{vmid}/config")  # First: its digest then guards all that follows.
    slots, situation = api._slots(vm), Situation(inventory, api, vm, machines, mappings, mdev)
    single = {
        name: pool[0]
        for (node, name), pool in sorted(mappings.items())
        if node == vm["node"] and len(pool) == 1 and situation.is_one_card(pool[0])
    }
    if mapping is not None and mapping not in single:
        raise RefusedError(f"{mapping} is no mapping of one card on {vm['node']}", "make one for the card alone")
    named = _named(slots, vm, mappings, upcoming=True)
    owner, text = f"{AGENT}/{vmid}", f"request={asked},model={model or ''},mdev={mdev or ''}"
    with ledger.open(write=not dry_run) as book:
        if not dry_run:
            book.remove_ended()
        record = book.records.get(owner)
        if record is None:
            cards = situation.choose(asked, model, single[mapping] if mapping else None, book)
            lowest = min((hold.slot for other in book.records.values() for hold in other.holds), default=0)
            holds = tuple(
                Hold(owner, card.id, "", min(lowest, 0) - 1, None, f"{card.kind}={card.pci}") for card in cards
            )
            record = Record(owner, AGENT, text, time.time(), holds=holds)
        elif record.request != text:
            raise RefusedError(f"VM {vmid} already has {', '.join(hold.name for hold in record.holds)}", "detach first")
        else:
            missing = [hold.device for hold in record.holds if hold.device not in named]
            _refuse_pools(slots, vm, mappings, missing)
            situation.confirm(missing, book)
        addresses = [hold.device for hold in record.holds]
        keys = [key for number in range(_SLOTS) if (key := f"hostpci{number}") not in {slot.key for slot in slots}]
        change = {}
        for address in (address for address in addresses if address not in named):
            if not keys:
                raise RefusedError(f"VM {vmid} has all {_SLOTS} hostpci slots in use", "remove one")
            through = next((name for name in single if address in single[name] and mapping in (None, name)), None)
            options = [f"mapping={through}" if through else address, *[f"mdev={mdev}"] * bool(mdev)]
            change[keys.pop(0)] = ",".join([*options, *["pcie=1"] * ("q35" in config.get("machine", ""))])
        if not dry_run:
            book.put(record._replace(created=time.time()))
    if change and not dry_run:
        try:
            api._set(vm, **change, digest=config["digest"])
        except DeniedError:
            with contextlib.suppress(HostError):  # Another run may have got there first, and then the claim is right.
                if not _named(api._slots(vm), vm, mappings).keys() & set(addresses):
                    ledger.release(lambda other: other.owner == owner)
            raise
        except HostError as error:
            raise HostError(
                f"{error.message}. The outcome is unknown, so the claim stays", "run the same command again"
            ) from None
    return Change(
        vmid=vmid,
        cards=tuple(addresses),
        config=change,
        pending=is_active(vm) and not _in_force(slots, vm, mappings) >= set(addresses),
    )


def detach(
    inventory: Inventory, api: Proxmox, vmid: int, *, state_dir: StrPath | None = None, dry_run: bool = False
) -> Change:
    """Take the cards that `attach` gave out of the VM's config. While it still runs with them, they stay claimed."""
    ledger, owner = Ledger(inventory.host, inventory.config, state_dir), f"{AGENT}/{vmid}"
    with ledger.open(write=False) as book:
        record = book.records.get(owner)
    addresses = [hold.device for hold in record.holds] if record else []
    change, pending = {}, False
    if record:
        vm, mappings = _local_vm(inventory, api._machines(), vmid), api._mappings()
        if vm is None and not is_gone(inventory.host, str(vmid)):
            raise RefusedError(
                f"VM {vmid} cannot be seen, which does not prove it gone", f"if it is, run `cdiplug release {owner}`"
            )
        if vm is not None:
            digest, slots = api._get(f"nodes/{vm['node']}/qemu/{vmid}/config")["digest"], api._slots(vm)
            named = _named(slots, vm, mappings, upcoming=True)
            _refuse_pools(slots, vm, mappings, [address for address in addresses if address not in named])
            keys = sorted({named[address] for address in addresses if address in named})
            change = {"delete": ",".join(keys)} if keys else {}
            if change and not dry_run:
                api._set(vm, **change, digest=digest)
                slots, vm = api._slots(vm), _local_vm(inventory, api._machines(), vmid) or vm
            pending = is_active(vm) and bool(_in_force(slots, vm, mappings) & set(addresses))
        if not pending and not dry_run:
            ledger.release(lambda other: other == record)
    return Change(vmid=vmid, cards=tuple(addresses), config=change, pending=pending)


def _local_vm(inventory: Inventory, machines: Sequence[Any], vmid: int) -> Any:
    vm, here = next((one for one in machines if one["vmid"] == vmid), None), node_name(inventory.host)
    if vm and here and vm["node"] != here:
        raise RefusedError(
            f"VM {vmid} is on {vm['node']}, and this is {here}", "run the command there, where its cards are"
        )
    return vm


def _named(slots: Sequence[Slot], vm: Any, mappings: Any, *, upcoming: bool = False) -> dict[str, str]:
    """The slot of each function that the VM is to have, or unless ``upcoming`` has now. A pool names none."""
    values = ((slot.key, value) for slot in slots for value in ((slot.upcoming,) if upcoming else slot[1:]))
    found = ((key, choices(value, vm["node"], mappings)) for key, value in values)
    return {address: key for key, entries in found if len(entries) == 1 for address in entries[0]}


def _in_force(slots: Sequence[Slot], vm: Any, mappings: Any) -> set[str]:
    """The functions that the VM has now, or may have from a pool."""
    return {address for slot in slots for entry in choices(slot.current, vm["node"], mappings) for address in entry}


def _refuse_pools(slots: Sequence[Slot], vm: Any, mappings: Any, addresses: Sequence[str]) -> None:
    """A mapping that has grown since `attach` cannot be told from a pool that the operator put there."""
    for slot in slots:
        if any(address in entry for entry in choices(slot.upcoming, vm["node"], mappings) for address in addresses):
            raise RefusedError(
                f"{slot.key} of VM {vm['vmid']} names a pool that has its claimed card",
                "remove that slot in Proxmox, then detach",
            )
