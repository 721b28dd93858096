"""The kernel's ring buffer, through /dev/kmsg."""

import contextlib
import os

_READS = 200_000  # One record each. Ring buffers hold fewer, but a driver can write as fast as we read.
_KEPT = 5000


def lines_with(descriptor: int, word: str) -> list[str]:
    """The newest lines that hold a word, since the last `dmesg --clear`."""
    with contextlib.suppress(OSError):
        os.lseek(descriptor, 0, os.SEEK_DATA)
    found, rest, wanted = [], b"", word.encode()
    for _ in range(_READS):
        try:
            chunk = os.read(descriptor, 8192)
        except BrokenPipeError:
            continue  # The oldest record was overwritten under us.
        except BlockingIOError:
            break
        *lines, rest = (rest[-8192:] + (chunk or b"\n")).split(b"\n")
        found += [line.decode(errors="replace") for line in lines if wanted in line]
        if not chunk:
            break
    return found[-_KEPT:]
