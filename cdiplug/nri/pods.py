"""Which claims the runtime's pods still need."""

import threading


class Pods:
    """It knows only pods that ask for devices, and forgets each as it stops."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._synchronized = False
        self._owners: dict[str, dict[str, set[str]]] = {}  # By sandbox, then by owner: the containers that exist.
        self._creating: dict[str, dict[str, str]] = {}  # By sandbox, then by container: its owner.

    def wanted(self) -> set[str] | None:
        with self._lock:
            return {owner for owners in self._owners.values() for owner in owners} if self._synchronized else None

    def replace(self, owners: dict[str, dict[str, set[str]]]) -> None:
        with self._lock:
            self._owners, self._creating, self._synchronized = owners, {}, True

    def creating(self, pod: str, container: str, owner: str) -> bool:
        """Whether the owner is new."""
        with self._lock:
            known = owner in self._owners.get(pod, ())
            self._owners.setdefault(pod, {}).setdefault(owner, set()).add(container)
            self._creating.setdefault(pod, {})[container] = owner
            return not known

    def created(self, pod: str, container: str) -> None:
        with self._lock:
            self._creating.get(pod, {}).pop(container, None)

    def removed(self, pod: str, container: str, *, keep_claim: bool = False) -> bool:
        """Whether a claim is to be released: its container was never created, and no other uses it.

        Otherwise it stays for the container's restart.
        """
        with self._lock:
            owners, owner = self._owners.get(pod, {}), self._creating.get(pod, {}).pop(container, None)
            for containers in owners.values():
                containers.discard(container)
            if owner is None or owners[owner] or keep_claim:
                return False
            del owners[owner]
            return True

    def stopped(self, pod: str) -> bool:
        """Whether it may have had claims."""
        with self._lock:
            self._creating.pop(pod, None)
            return bool(self._owners.pop(pod, None))
