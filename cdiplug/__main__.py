"""The process behind `cdiplug` and `python -m cdiplug`."""

import gc
import os
import sys


def run() -> None:
    # A command is over in a moment. Collecting garbage and tearing the interpreter down would add a fifth to that.
    gc.disable()
    from cdiplug.cli.main import main

    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # Closed by whoever started us.
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115
    status = main()
    if status >= 128:
        sys.exit(status)  # Interrupted: exit handlers kill the vendor tools that still run.
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    run()
