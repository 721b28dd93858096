"""Accelerators that this host's Proxmox and libvirt virtual machines are defined with, running or not."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cdiplug.address import pci_address
from cdiplug.errors import HostError
from cdiplug.holders.accelerators import Accelerator
from cdiplug.holders.holder import Holder
from cdiplug.host import pci
from cdiplug.host.host import Host

_PROXMOX, _MAPPINGS = "/etc/pve/qemu-server", "/etc/pve/mapping/pci.cfg"
_RESERVATIONS = "/run/qemu-server/pci-id-reservations"
_LIBVIRT = ("/etc/libvirt/qemu", "/run/libvirt/qemu")


class Use(NamedTuple):
    vm: str
    target: str  # An address, one without its function for all of a slot, or an mdev's UUID.
    mdev: bool = False


def holders(host: Host, cards: Sequence[Accelerator]) -> tuple[dict[str, list[Holder]], dict[str, HostError]]:
    """By accelerator, and the files that could not be read."""
    uses: list[Use] = []
    errors: dict[str, HostError] = {}
    for folder, pattern, read in (
        (_PROXMOX, r"\d+\.conf", _proxmox),
        *((path, r".+\.xml", _libvirt) for path in _LIBVIRT),
    ):
        try:
            names = host.names(folder, pattern)
        except HostError as error:
            errors[folder], names = error, []
        for name in names:
            try:
                uses += read(host, name.rpartition(".")[0], host.read(f"{folder}/{name}") or "")
            except HostError as error:
                errors[f"{folder}/{name}"] = HostError(f"{folder}/{name}: {error.message}", error.remedy)
    found: dict[str, list[Holder]] = {}
    for use in dict.fromkeys(uses):
        slot = [use.target] if "." in use.target else [f"{use.target}.{function}" for function in range(8)]
        # A group has one owner, so a VM that has a card's audio function has the card too.
        groups = (
            set() if use.mdev else {host.link_name(f"{pci.path(address)}/iommu_group") for address in slot} - {None}
        )
        for card in cards:
            if card.pci in slot or use.target in card.handles or card.iommu_group in groups:
                found.setdefault(card.id, []).append(Holder(source="vm", owner=use.vm, shared=use.mdev))
    return found, errors


def proxmox_devices(text: str) -> list[dict[str, str]]:
    """The options of each hostpciN that is in force or pending. Those of snapshots claim nothing."""
    found, counts = [], True
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            counts = line.lower() == "[pending]"
        elif counts and (match := re.fullmatch(r"hostpci\d+\s*:(.*)", line)):
            items = (item.strip().rpartition("=") for item in match[1].split(",") if item.strip())
            found.append({key or "host": value for key, _, value in items})
    return found


def _proxmox(host: Host, vm: str, text: str) -> Iterator[Use]:
    for options in proxmox_devices(text):
        paths = _mapped(host, vm, options["mapping"]) if "mapping" in options else options.get("host", "").split(";")
        for path in paths:
            address = pci_address(path if "." in path else f"{path}.0")
            if address is None:
                raise HostError(f"{path!r} is not a PCI address", "correct it with `qm set`")
            yield Use(vm, address if "." in path else address[:-2], "mdev" in options)


def _mapped(host: Host, vm: str, mapping: str) -> list[str]:
    node = host.link_name("/etc/pve/local") or (host.read("/etc/hostname") or "").partition(".")[0]
    pool, current = [], None
    for line in (host.read(_MAPPINGS) or "").splitlines():
        if line[:1].strip():
            current = line.strip()
        elif current == mapping and line.strip().startswith("map "):
            options = dict(item.partition("=")[::2] for item in line.strip()[4:].strip().split(","))
            pool += [options.get("path", "").split(";")] if options.get("node") == node or not node else []
    if len(pool) == 1:
        return pool[0]
    # Out of a pool, the VM has a card only while it runs, and then a reservation says which.
    reserved = [
        words[0] for words in map(str.split, (host.read(_RESERVATIONS) or "").splitlines()) if words[1:2] == [vm]
    ]
    running = host.stat(f"/run/qemu-server/{vm}.pid")
    return [
        path for entry in pool for path in entry if running and any(address.startswith(path) for address in reserved)
    ]


def _libvirt(_: Host, file: str, text: str) -> Iterator[Use]:
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(text)
        domain = next(root.iter("domain"), root)  # A running one is wrapped in domstatus.
        name = domain.findtext("name") or file
        for address in (element for device in domain.iter("hostdev") for element in device.findall("source/address")):
            if "uuid" in address.attrib:
                yield Use(name, address.attrib["uuid"].lower(), True)
            elif "slot" in address.attrib:  # USB and SCSI devices have other attributes.
                texts = (address.get(key, "0") for key in ("domain", "bus", "slot", "function"))
                numbers = (int(text, 16 if text.lower().startswith("0x") else 10) for text in texts)
                yield Use(name, "{:04x}:{:02x}:{:02x}.{:x}".format(*numbers))
    except (ElementTree.ParseError, ValueError) as error:
        raise HostError(f"not a domain's XML ({error})", "correct it with `virsh edit`") from error
