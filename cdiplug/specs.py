"""Bringing a spec directory into line with an inventory."""

import os
from collections.abc import Iterable
from typing import Literal

import attrs

from cdiplug.cdi import directory, spec
from cdiplug.cdi.names import file_stem
from cdiplug.config import Config
from cdiplug.device import Problem
from cdiplug.edits import Edits
from cdiplug.errors import HostError, InputError, listed, suggest
from cdiplug.families.manager import Probe
from cdiplug.files import StrPath, remove_file, replace_file
from cdiplug.host.host import Host
from cdiplug.inventory import Inventory

Action = Literal["written", "unchanged", "removed", "kept"]


@attrs.frozen(kw_only=True, eq=False)
class SpecFile:
    """What happened to one kind's file, or would have in a dry run."""

    kind: str
    path: str
    action: Action  # "kept": the probe failed, so the file was left as it is.
    names: tuple[str, ...] = ()
    text: str | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True, eq=False)
class SpecReport:
    """What `write_specs` did. ``clashes`` and ``shadowed`` hold the paths of others' files that take our names."""

    files: tuple[SpecFile, ...]
    problems: tuple[Problem, ...]
    clashes: tuple[str, ...]  # In the same directory. Our spec leaves their names out.
    shadowed: tuple[str, ...]  # In a directory that runtimes prefer.

    @property
    def changed(self) -> bool:
        return any(file.action in ("written", "removed") for file in self.files)


def write_specs(
    inventory: Inventory, output_dir: StrPath | None = None, *, format: str | None = None, dry_run: bool = False
) -> SpecReport:
    """Write one spec for each kind, and remove those of kinds that are gone. Defaults come from the config.

    A file that cannot be written raises HostError, once the other kinds have been served.
    """
    format = format or inventory.config.format
    if format not in directory.FORMATS:
        raise InputError(f"{format} is not a spec format", suggest(format, directory.FORMATS))
    nowhere = dry_run and output_dir is None and inventory.host._root is None
    folder = None if nowhere else output_folder(inventory.host, inventory.config, output_dir)
    files, failures = [], []
    rivals = _Rivals(inventory, folder)
    for kind, family in inventory._families.items():
        paths = {suffix: _path(folder or "", kind, suffix) for suffix in directory.FORMATS}
        existing = [path for path in paths.values() if folder and os.path.lexists(path)]
        file = _plan(inventory, kind, family.probe, paths[format], existing, rivals)
        if file is not None:
            files.append(file)
            try:
                if not dry_run:
                    _carry_out(file, existing)
            except HostError as error:
                failures.append(error)
    if failures:
        raise failures[0]
    return SpecReport(
        files=tuple(files),
        problems=tuple(rivals.problems),
        clashes=tuple(rivals.clashes),
        shadowed=tuple(rivals.shadowed),
    )


def stale_files(inventory: Inventory, output_dir: StrPath | None) -> list[SpecFile]:
    """Our files that exist, in either format, and that `write_specs` would replace or remove."""
    folder = output_folder(inventory.host, inventory.config, output_dir)
    return [
        file
        for format in directory.FORMATS
        # Rendering YAML takes longer than a probe, and most hosts have none.
        if any(os.path.lexists(_path(folder, kind, format)) for kind in inventory._families)
        for file in write_specs(inventory, output_dir, format=format, dry_run=True).files
        if file.action in ("written", "removed") and file.path.endswith(f".{format}") and os.path.lexists(file.path)
    ]


def output_folder(host: Host, config: Config, given: StrPath | None) -> str:
    folder = host._local_path(config.output_dir) if given is None else os.fspath(given)
    if not folder:
        what = "the output directory is empty" if folder == "" else "a snapshot or sample has no spec directory"
        raise InputError(what, "name one with --output-dir")
    return folder


def _path(folder: str, kind: str, format: str) -> str:
    return os.path.join(folder, f"{file_stem(kind)}.{format}")


def _plan(
    inventory: Inventory, kind: str, probe: Probe, path: str, existing: list[str], rivals: "_Rivals"
) -> SpecFile | None:
    if existing and not (probe.complete and probe.ready):
        rivals.free(kind, ["all", *(name for device in probe.devices for name in device.names)], existing)
        return SpecFile(kind=kind, path=existing[0], action="kept")
    if existing and not probe.devices and not inventory._saw_whole_bus and inventory._families[kind].policy.enabled:
        message = f"{existing[0]} stays: the PCI bus could not be read in full, so its cards may still be there"
        rivals.problems.append(
            Problem(kind=kind, subject=existing[0], message=message, remedy="check that the host's /sys is mounted")
        )
        return SpecFile(kind=kind, path=existing[0], action="kept")
    entries = {}
    if probe.ready and probe.devices:
        entries = {name: device.edits for device in probe.devices for name in device.names}
        entries["all"] = Edits.merge(device.edits for device in probe.devices)
        entries = {name: entries[name] for name in rivals.free(kind, list(entries), existing)}
    if not entries:
        return SpecFile(kind=kind, path=existing[0], action="removed") if existing else None
    document = spec.build(kind, entries, probe.common, additional_gids=inventory.config.additional_gids)
    text = spec.render(document, path.rpartition(".")[2])
    current = existing == [path] and directory.read_spec_text(path) == text and os.stat(path).st_mode & 0o777 == 0o644
    return SpecFile(kind=kind, path=path, action="unchanged" if current else "written", names=tuple(entries), text=text)


def _carry_out(file: SpecFile, existing: list[str]) -> None:
    if file.action == "written" and file.text:
        # Our own file in the other format would clash with this one.
        replace_file(file.path, file.text, superseded=[path for path in existing if path != file.path])
    elif file.action == "removed":
        for path in existing:
            remove_file(path)


class _Rivals:
    """Other files that define our names, in the output directory and in the host's usual ones."""

    def __init__(self, inventory: Inventory, folder: str | None) -> None:
        self.problems: list[Problem] = []
        self.clashes: list[str] = []
        self.shadowed: list[str] = []
        self._folder, self._inventory = folder, inventory
        self._elsewhere: dict[str, bool] = {}  # Whether each directory is known to win over ours.
        real = os.path.realpath(folder or "")
        static, dynamic = (_local(inventory, path) for path in (directory.STATIC, directory.DYNAMIC))
        for other in (static, dynamic):
            if other and other != real:
                self._elsewhere[other] = other == dynamic and real == static

    def free(self, kind: str, names: list[str], own: list[str]) -> list[str]:
        """The names that we can define. Two definitions in one directory would disable a name."""
        for path, taken in (
            directory.definitions(self._folder, kind, resolve=self._resolve, skip=own) if self._folder else {}
        ).items():
            if self._note(
                kind, path, names, taken, "and two definitions disable a name, so no new spec of ours has them"
            ):
                self.clashes.append(path)
                names = [name for name in names if name not in taken]
        for folder, wins in self._elsewhere.items():
            outcome = (
                "and runtimes prefer it to ours" if wins else "and runtimes take the directory that they list last"
            )
            for path, taken in directory.definitions(folder, kind, resolve=self._resolve).items():
                if self._note(kind, path, names, taken, outcome) and wins:
                    self.shadowed.append(path)
        return names

    def _resolve(self, path: str) -> str:
        """A link in the host's directory leads where it does for the host."""
        root = self._inventory.host._local_path("/")
        inside = root and os.path.abspath(path).startswith(f"{root}/")
        return _local(self._inventory, os.path.abspath(path).removeprefix(root or "")) or "" if inside else path

    def _note(self, kind: str, path: str, names: Iterable[str], taken: set[str], outcome: str) -> bool:
        if shared := [name for name in names if name in taken]:
            remedy = "remove that file and stop what writes it, or switch this family off in cdiplug's config"
            message = f"{path} also defines {kind}={listed(shared, 4)}, {outcome}"
            self.problems.append(Problem(kind=kind, subject=path, message=message, remedy=remedy))
        return bool(shared)


def _local(inventory: Inventory, path: str) -> str | None:
    try:
        return inventory.host._local_path(path)
    except HostError:
        return None
