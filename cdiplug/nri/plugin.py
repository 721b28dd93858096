"""The plugin's life: connecting, registering, and connecting again."""

import contextlib
import os
import re
import socket
import threading
from collections.abc import Iterable

from cdiplug.errors import HostError, InputError
from cdiplug.files import StrPath
from cdiplug.ledger.records import Ledger
from cdiplug.logs import log
from cdiplug.nri.handlers import Handlers
from cdiplug.rpc import messages, ttrpc
from cdiplug.watcher import Watcher

_Socket = socket.socket  # In the constructor, the module's name is an argument's.
_USUAL_SOCKET = "/var/run/nri/nri.sock"
_RECONNECT_AFTER = 0.05  # Containers that start before we are back get no devices.


class Plugin:
    """Serves a runtime from a started Watcher's inventory, on a thread of its own, and reconnects when it restarts.

    Only pods of ``allow_namespaces``, by default the config's, get devices. ``socket`` is a path, or the
    descriptor that a runtime hands to a plugin that it launches; that one is served until it closes.
    """

    def __init__(
        self,
        watcher: Watcher,
        *,
        allow_namespaces: Iterable[str] | None = None,
        state_dir: StrPath | None = None,
        socket: StrPath | int | None = None,
        name: str = "cdiplug",
        index: str = "50",
    ) -> None:
        if isinstance(allow_namespaces, str) or not re.fullmatch("[0-9]{2}", index):
            raise InputError("allow_namespaces is a list, and index two digits", 'write ["default"] and "50"')
        place = watcher.host._local_path(_USUAL_SOCKET) if socket is None else socket
        if place is None:
            raise InputError("a snapshot or sample has no NRI socket", "name one with --nri-socket")
        Ledger(watcher.host, watcher.config, state_dir)  # Refuses now what could never work.
        self._place = place if isinstance(place, int) else os.fspath(place)
        namespaces = None if allow_namespaces is None else frozenset(allow_namespaces)
        self._handlers = Handlers(watcher, namespaces, state_dir, f"nri:{name}")
        registration = messages.load("nri").RegisterPluginRequest(plugin_name=name, plugin_idx=index)
        self._greeting = "nri.pkg.api.v1alpha1.Runtime", "RegisterPlugin", registration.SerializeToString()
        self._stopped = threading.Event()
        self._connection: _Socket | None = None
        self._thread = threading.Thread(target=self._run, name="cdiplug-nri", daemon=True)

    def __enter__(self) -> "Plugin":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Claims stay, since their containers run on."""
        self._stopped.set()
        with contextlib.suppress(OSError):
            if connection := self._connection:
                connection.shutdown(socket.SHUT_RD)  # An answer under way still goes out.
        if self._thread.is_alive():
            self._thread.join(2)
        self._handlers.close()

    @property
    def connected(self) -> bool:
        """Whether the runtime is asking us about its containers."""
        return self._handlers.synchronized

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def _run(self) -> None:
        complaint = None
        while not self._stopped.is_set():
            try:
                self._serve()
                said = "the runtime has closed the NRI connection"
            except HostError as error:
                said = str(error)
            except Exception as error:
                said = f"a fault in cdiplug ended the NRI connection: {error!r}"
            was_serving, self._handlers.synchronized = self._handlers.synchronized, False
            if (was_serving or said != complaint) and not self._stopped.is_set():
                log.warning("%s. Until it is back, containers start without devices", said)
            if isinstance(self._place, int):
                return
            # A runtime that is there and turns us away is not asked twenty times a second.
            complaint = said
            self._stopped.wait(_RECONNECT_AFTER if was_serving or self._connection is None else 1)

    def _serve(self) -> None:
        self._connection = None
        with socket.socket(socket.AF_UNIX, fileno=self._place if isinstance(self._place, int) else None) as connection:
            connection.set_inheritable(False)
            if isinstance(self._place, str):
                try:
                    connection.connect(self._place)
                except OSError as error:
                    remedy = "start the runtime with NRI switched on; deploy/containerd.toml shows how"
                    raise HostError(f"cannot connect to {self._place}: {error.strerror or error}", remedy) from error
            self._connection = connection
            if not self._stopped.is_set():
                ttrpc.serve(connection, self._greeting, self._handlers.for_a_new_connection())
