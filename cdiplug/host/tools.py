"""Running a vendor's tool, which may hang in the driver or print without end."""

import atexit
import contextlib
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from cdiplug.errors import HostError
from cdiplug.host.source import SEARCH_PATH, Output

_OUTPUT_LIMIT = 8 << 20
_NO_CHROOT = 125

# Python code between fork and exec is unsafe beside threads, so a fresh interpreter enters the root.
# The tool's variables travel as arguments: they must not steer that interpreter's loader.
_CHROOT = f"""
import os, signal, sys
root, count, *rest = sys.argv[1:]
env, argv = dict(pair.split("=", 1) for pair in rest[:int(count)]), rest[int(count):]
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
try:
    os.chroot(root)
    os.chdir("/")
except OSError as error:
    os.write(2, b"chroot: " + error.strerror.encode())
    os._exit({_NO_CHROOT})
try:
    os.execve(argv[0], argv, env)
except OSError as error:
    sys.exit("cannot be started: " + error.strerror)
"""


def run_tool(argv: Sequence[str], env: Mapping[str, str], timeout: float, root: str) -> Output:
    """Run a tool with a clean environment, chrooted at ``root`` unless that is empty."""
    command, variables = list(argv), {"PATH": ":".join(SEARCH_PATH), "LC_ALL": "C", **env}
    if root:
        pairs = [f"{name}={value}" for name, value in variables.items()]
        command = [sys.executable, "-I", "-S", "-c", _CHROOT, root, str(len(pairs)), *pairs, *argv]
    try:
        process = subprocess.Popen(
            command,
            env=None if root else variables,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise HostError(f"{argv[0]} cannot be started: {error.strerror}", "reinstall it") from error

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    atexit.register(kill)  # Probes run on threads that an interrupt abandons.
    try:
        output = _collect(process, argv[0], timeout)
    except BaseException:
        kill()
        # A process stuck in the driver outlives SIGKILL; subprocess reaps it whenever it does end.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
        raise
    finally:
        atexit.unregister(kill)
    if root and output.status == _NO_CHROOT and output.stderr.startswith("chroot: "):
        raise HostError(f"{argv[0]} cannot be run below {root} ({output.stderr})", "run as root")
    return output


def _collect(process: "subprocess.Popen[bytes]", tool: str, timeout: float) -> Output:
    assert process.stdout and process.stderr
    deadline = time.monotonic() + timeout
    stdout, stderr = bytearray(), bytearray()
    hung = HostError(
        f"{tool} did not finish within {timeout:g} s and was killed",
        "look in the kernel log for a stuck card, or raise tool_timeout in the config if the tool is only slow",
    )
    with process.stdout, process.stderr, selectors.PollSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while selector.get_map():
            ended = process.poll() is not None
            ready = selector.select(0 if ended else 0.05)
            if ended and not ready:
                break  # A daemon that the tool started still holds the pipes.
            for key, _ in ready:
                if chunk := os.read(key.fd, 65536):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
            if len(stdout) + len(stderr) > _OUTPUT_LIMIT:
                raise HostError(
                    f"{tool} printed more than {_OUTPUT_LIMIT >> 20} MiB and was killed",
                    "run it by hand to see what it repeats",
                )
            if time.monotonic() > deadline:
                raise hung
    try:
        status = process.wait(max(deadline - time.monotonic(), 0.05))
    except subprocess.TimeoutExpired:
        raise hung from None
    return Output(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
