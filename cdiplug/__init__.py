"""Put any accelerator into any container.

The names in ``__all__`` are the public API; every module not named in the manual is private.
"""

from cdiplug.config import Config
from cdiplug.device import Device, Problem
from cdiplug.edits import Edits, Hook, Mount, Node
from cdiplug.errors import CdiplugError, HostError, InputError, RefusedError
from cdiplug.families.manager import Manager, Probe
from cdiplug.families.registry import Registry
from cdiplug.host.host import Host
from cdiplug.inventory import Inventory, discover
from cdiplug.recording import write_snapshot
from cdiplug.specs import SpecReport, write_specs

__version__ = "0.1.0"

__all__ = [
    "CdiplugError",
    "Config",
    "Device",
    "Edits",
    "Hook",
    "Host",
    "HostError",
    "InputError",
    "Inventory",
    "Manager",
    "Mount",
    "Node",
    "Probe",
    "Problem",
    "RefusedError",
    "Registry",
    "SpecReport",
    "discover",
    "write_snapshot",
    "write_specs",
]
