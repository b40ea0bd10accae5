"""The end of what a job printed."""

from __future__ import annotations

import os
from pathlib import Path

_TAIL_BYTES = 6000


def output_tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
