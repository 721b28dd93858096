"""The [nvidia] table of the config."""

from typing import Literal

import attrs

from cdiplug.families.drm import ByPath
from cdiplug.families.paths import AbsolutePath

Capability = Literal["all", "compute", "utility", "video", "graphics", "display", "compat32"]


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Settings:
    capabilities: tuple[Capability, ...] = ("all",)
    library_dirs: tuple[AbsolutePath, ...] | None = None
    search_dirs: tuple[AbsolutePath, ...] = ()
    by_path: ByPath = "directory"
    type_index_names: bool = False
    create_nodes: bool = False
    cdi_hook: bool = False
    imex_channels: tuple[int, ...] = ()
    gds: bool = False
    gdrcopy: bool = False
    nvswitch: bool = False
    ignored_xids: tuple[int, ...] = (13, 31, 43, 45, 68, 109)  # Faults of applications, not of the card.

    def wants(self, capabilities: str) -> bool:
        """Whether any of these capabilities, separated by spaces, is on."""
        return "all" in self.capabilities or any(name in self.capabilities for name in capabilities.split())
