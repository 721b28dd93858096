"""What a check finds."""

from typing import Literal

import attrs


@attrs.frozen(kw_only=True)
class Finding:
    type: Literal["unaccounted", "dangling", "conflict", "stale-spec"]
    subject: str
    message: str
    remedy: str
