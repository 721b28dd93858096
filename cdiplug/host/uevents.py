"""Hotplug events, through libudev."""

from typing import Any

_SUBSYSTEMS = ("pci", "drm", "accel", "kfd", "xpu", "misc", "module", "drivers")


class Uevents:
    """Raises ImportError without libudev, and OSError without netlink."""

    def __init__(self) -> None:
        import pyudev

        # The kernel's own events: a container, or a host without udevd, has no others.
        self._monitor: Any = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
        for subsystem in _SUBSYSTEMS:
            self._monitor.filter_by(subsystem)
        self._monitor.start()

    def fileno(self) -> int:
        return int(self._monitor.fileno())

    def drain(self) -> bool:
        """Take the waiting events, and say whether one may concern an accelerator."""
        try:
            return bool(sum(1 for _ in iter(lambda: self._monitor.poll(timeout=0), None)))
        except OSError:
            return True  # The socket's buffer overflowed, so some are lost.
