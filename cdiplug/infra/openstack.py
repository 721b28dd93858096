"""Placement's totals against one listing of Nova's servers."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from cdiplug.device import Problem
from cdiplug.errors import HostError
from cdiplug.finding import Finding
from cdiplug.holders.join import ACCELERATOR_WORD
from cdiplug.infra import fleet
from cdiplug.infra.clients import Progress, each, quiet, seconds
from cdiplug.infra.openstack_api import Cloud, Stock

_HOST = "OS-EXT-SRV-ATTR:hypervisor_hostname"
_VENDORS = re.compile(r"CUSTOM_PCI_(10DE|1002|1D94|1D22|2057|1DA3)_|NVIDIA")  # Intel and Huawei make network cards too.
_NOT_AN_ACCELERATOR = re.compile(r"nic|eth|mlx|sriov|qat|nvme", re.IGNORECASE)
_MOVING = ("RESIZE", "VERIFY_RESIZE", "MIGRATING")

_Use = dict[tuple[str, str], list[tuple[Any, int]]]  # By host and type: servers, and how many each has.


def openstack_capacity(
    *,
    cloud: str | None = None,
    totals: Mapping[str, int] | None = None,
    aliases: Mapping[str, str] | None = None,
    project: str | None = None,
    timeout: float = 30,
    progress: Progress = quiet,
) -> fleet.Capacity:
    """``totals`` by TYPE or HOST:TYPE replace Placement's, and only ``project``'s servers count against them.

    ``aliases`` give PCI aliases' resource classes, which only nova.conf knows.
    """
    totals, problems = totals or {}, list[Problem]()
    stock, servers, listed = list[Stock](), list[Any](), True
    with contextlib.closing(Cloud(cloud, timeout, progress)) as api:
        try:
            stock = api.stock(problems)
        except HostError as error:
            problems.append(Problem.of(None, "placement", error))
        try:
            servers.extend(api.servers())
        except HostError as error:
            if not stock and not servers:
                raise
            problems.append(Problem.of(None, "servers", error))
            listed = False
        if hidden := [server for server in servers if "extra_specs" not in server.get("flavor", ())]:
            message = f"the flavors of {len(hidden)} servers are not shown"
            problems.append(
                Problem(kind=None, subject="servers", message=message, remedy="check Nova's cells and policy")
            )
        named = {*(aliases or {}).values(), *(key.rpartition(":")[2] for key in totals)}
        classes = {**_inferred(servers, stock), **(aliases or {})}
        stock = [one for one in stock if _is_accelerator(one.resource, named)]
        use = _use(servers, classes, named)
        findings = list(_findings(api, stock, use, servers, listed and not hidden, problems))
    configured = {(key.rpartition(":")[0] or None, key.rpartition(":")[2]): size for key, size in totals.items()}
    configured = {(host, classes.get(name, name)): size for (host, name), size in configured.items()}
    return fleet.report(_totals(stock, use, configured, classes, project, listed and not hidden), findings, problems)


def requests(specs: Mapping[str, str]) -> tuple[Counter[str], Counter[str]]:
    """What a flavor asks for: by PCI alias, and by resource class in any request group."""
    by_alias, by_class = Counter[str](), Counter[str]()
    for item in filter(str.strip, specs.get("pci_passthrough:alias", "").split(",")):
        name, _, count = map(str.strip, item.partition(":"))
        by_alias[name] += int(count) if count.isdecimal() else 1
    for key, count in specs.items():
        if (match := re.fullmatch(r"resources[\w-]{0,64}:(\w+)", key)) and str(count).strip().isdecimal():
            by_class[match[1]] += int(count)
    return by_alias, +by_class


def _holding(servers: Iterable[Any]) -> Iterator[tuple[Any, Counter[str], Counter[str]]]:
    """A stopped or failed server keeps its devices. One without a host has none."""
    for server in servers:
        if server.get(_HOST) and server.get("status") not in ("DELETED", "SHELVED_OFFLOADED"):
            yield server, *requests(server.get("flavor", {}).get("extra_specs") or {})


def _is_accelerator(resource: str, named: Collection[str]) -> bool:
    return resource in named or bool(ACCELERATOR_WORD.search(resource) or _VENDORS.search(resource))


def _inferred(servers: Sequence[Any], stock: Sequence[Stock]) -> dict[str, str]:
    """An alias's class is the one PCI class that is in use on all of its servers' hosts, if there is just one."""
    on_host: dict[str, set[str]] = {}
    for one in stock:
        if one.resource.startswith("CUSTOM_PCI_") or (
            one.resource.startswith("CUSTOM_") and _is_accelerator(one.resource, ())
        ):
            on_host.setdefault(one.host, set()).update([one.resource] if one.used else [])
    candidates: dict[str, set[str]] = {}
    for server, by_alias, _ in _holding(servers):
        for alias in by_alias if on_host.get(server[_HOST]) else ():
            if not _NOT_AN_ACCELERATOR.search(alias):
                candidates[alias] = candidates.get(alias, on_host[server[_HOST]]) & on_host[server[_HOST]]
    return {alias: found.pop() for alias, found in candidates.items() if len(found) == 1}


def _use(servers: Sequence[Any], classes: Mapping[str, str], named: Collection[str]) -> _Use:
    use: _Use = {}
    for server, by_alias, by_class in _holding(servers):
        counts = Counter({name: count for name, count in by_class.items() if _is_accelerator(name, named)})
        for alias, count in by_alias.items():
            if alias in named or (
                _is_accelerator(classes[alias], named) if alias in classes else not _NOT_AN_ACCELERATOR.search(alias)
            ):
                counts[classes.get(alias, alias)] += count
        for name, count in counts.items():
            use.setdefault((server[_HOST], name), []).append((server, count))
    return use


def _findings(
    api: Cloud, stock: Sequence[Stock], use: _Use, servers: Sequence[Any], whole: bool, problems: list[Problem]
) -> Iterator[Finding]:
    """Allocations are fetched only where the two sides' counts differ, so a sound cloud costs no further call."""
    recorded, tracked = Counter[tuple[str, str]](), {one.resource for one in stock}
    for one in stock:
        recorded[one.host, one.resource] += one.used
    odd = {
        key for key in {*recorded, *use} if key[1] in tracked and recorded[key] != sum(n for _, n in use.get(key, ()))
    }
    consumers: dict[tuple[str, str], set[str]] = {key: set() for key in odd}
    for one, found in each(api.consumers, [one for one in stock if (one.host, one.resource) in odd and one.used]):
        if isinstance(found, HostError):
            problems.append(Problem.of(None, one.host, found))
            consumers.pop((one.host, one.resource), None)
        elif (one.host, one.resource) in consumers:
            consumers[one.host, one.resource] |= found.keys()
    # While a server moves, its old host's allocation is under the migration's id.
    provable = whole and not any(server.get("status") in _MOVING for server in servers)
    existing = {server["id"] for server in servers}
    for (host, resource), ids in sorted(consumers.items()):
        for key in sorted(ids - existing) if provable else ():
            message = f"{resource} on {host} is allocated to {key}, and there is no such server"
            yield Finding(type="dangling", subject=key, message=message, remedy="run `nova-manage placement audit`")
        for server, count in use.get((host, resource), ()):
            if server["id"] not in ids:
                message = f"{server.get('name')} has {count} {resource} on {host}, which Placement does not record"
                yield Finding(
                    type="unaccounted",
                    subject=server["id"],
                    message=message,
                    remedy="run `nova-manage placement heal_allocations`",
                )


def _totals(
    stock: Sequence[Stock],
    use: _Use,
    configured: Mapping[tuple[str | None, str], int],
    classes: Mapping[str, str],
    project: str | None,
    whole: bool,
) -> Iterator[fleet.Total]:
    def place(host: str, name: str) -> tuple[str | None, str]:
        return (None, name) if (None, name) in configured and (host, name) not in configured else (host, name)

    sizes, used = Counter[tuple[str | None, str]](), Counter[tuple[str | None, str]]()
    for one in (one for one in stock if place(one.host, one.resource) not in configured):
        sizes[one.host, one.resource] += one.capacity
        used[one.host, one.resource] += one.used
    users: dict[tuple[str | None, str], list[fleet.User]] = {key: [] for key in (*sizes, *configured)}
    for (host, name), holders in use.items():
        for server, count in holders:
            if project in (None, server.get("tenant_id")) or place(host, name) not in configured:
                since = seconds(server.get("OS-SRV-USG:launched_at") or server.get("created"))
                user = fleet.User(id=server["id"], name=server.get("name") or server["id"], count=count, since=since)
                users.setdefault(place(host, name), []).append(user)
    for key, found in users.items():
        size = configured.get(key, sizes.get(key))
        model = " ".join(sorted(alias for alias, resource in classes.items() if resource == key[1])) or None
        # Placement counts use by itself. Against a configured total, only a whole listing shows what is free.
        yield fleet.total(
            *key, model, size=size, usable=size if whole or key in sizes else 0, users=found, used=used[key]
        )
