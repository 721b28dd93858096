"""What the files in a spec directory define, whoever wrote them."""

import contextlib
import json
import os
from collections.abc import Callable, Collection
from typing import Any

from cdiplug.errors import InputError
from cdiplug.files import read_text

STATIC, DYNAMIC = "/etc/cdi", "/var/run/cdi"  # Runtimes read both, and the second wins.
FORMATS = ("json", "yaml")
_SIZE_LIMIT = 16 << 20


def read_spec_text(path: str) -> str | None:
    """None for what is absent, or not a file that a runtime could read either."""
    with contextlib.suppress(InputError):
        if os.path.isfile(path):
            return read_text(path, what="spec", limit=_SIZE_LIMIT)
    return None


def definitions(
    folder: str, kind: str, *, resolve: Callable[[str], str], skip: Collection[str] = ()
) -> dict[str, set[str]]:
    """The device names of one kind, by the file that defines them. Runtimes pass over a broken file; so do we."""
    try:
        files = sorted(name for name in os.listdir(folder) if name.rpartition(".")[2] in FORMATS)
    except OSError:
        return {}
    found = {}
    for path in (os.path.join(folder, name) for name in files):
        text = None if path in skip else read_spec_text(resolve(path))
        # Parsing YAML is slow, and most files are another vendor's.
        if text and kind.partition("/")[0] in text and (names := _names(_parse(text), kind)):
            found[path] = names
    return found


def _parse(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    import yaml

    with contextlib.suppress(yaml.YAMLError, RecursionError):
        return yaml.load(text, yaml.BaseLoader)  # Every scalar stays text, as a name must.
    return None


def _names(spec: Any, kind: str) -> set[str]:
    fields = spec if isinstance(spec, dict) else {}
    devices = fields.get("devices")
    if fields.get("kind") != kind or not fields.get("cdiVersion") or not isinstance(devices, list):
        return set()
    if not all(isinstance(device, dict) and device.get("containerEdits") for device in devices):
        return set()  # One empty device voids the file.
    return {str(name) for device in devices if isinstance(name := device.get("name"), str | int)}
