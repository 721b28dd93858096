"""What the files in a spec directory define, whoever wrote them."""

import contextlib
import json
import os
from collections.abc import Collection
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


def definitions(folder: str, kind: str, *, skip: Collection[str] = ()) -> dict[str, set[str]]:
    """The device names of one kind, by the file that defines them. Runtimes pass over a broken file; so do we."""
    try:
        files = sorted(name for name in os.listdir(folder) if name.rpartition(".")[2] in FORMATS)
    except OSError:
        return {}
    found = {}
    for path in (os.path.join(folder, name) for name in files):
        text = None if path in skip else read_spec_text(path)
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
    if not isinstance(spec, dict) or spec.get("kind") != kind or not isinstance(spec.get("devices"), list):
        return set()
    names = (device.get("name") for device in spec["devices"] if isinstance(device, dict))
    return {str(name) for name in names if isinstance(name, str | int)}
