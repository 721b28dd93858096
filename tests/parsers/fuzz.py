"""Fuzz one of targets.py with atheris: python -m tests.parsers.fuzz NAME [libFuzzer's options]."""

import sys
import tempfile
from pathlib import Path

import atheris

if __name__ == "__main__":
    with atheris.instrument_imports(include=["cdiplug"], enable_loader_override=False):
        from tests.parsers.targets import TARGETS

        target = TARGETS[sys.argv[1]]
        for seed in target.seeds:
            target.check(seed)  # cdiplug imports a family's parsers only when it needs them.
    corpus = Path(tempfile.mkdtemp(prefix="cdiplug-corpus-"))
    for number, seed in enumerate(target.seeds):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], f"-artifact_prefix={corpus}/", *sys.argv[2:], str(corpus)], target.check)
    atheris.Fuzz()
