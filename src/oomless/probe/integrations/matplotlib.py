"""Matplotlib."""

from __future__ import annotations

import sys

from ..events.host import LeakOwner
from ..inspect import sites
from . import Integration

_FEW = 2


def _open_figures() -> LeakOwner | None:
    """pyplot keeps each figure until it is closed."""
    count = len(getattr(sys.modules.get("matplotlib.pyplot"), "get_fignums", list)())
    if count <= _FEW:
        return None
    site = sites.line_matching(r"\.(subplots|subplot_mosaic|figure|matshow)\(") or sites.line_matching(r"\.\w*plot\(")
    return LeakOwner("matplotlib.pyplot", site, False, False, None, "figures", count)


INTEGRATION = Integration(host_holders=(_open_figures,))
