"""Records where invented values could have changed what the script did."""

from __future__ import annotations

from types import FrameType
from typing import Any


def note_read(frame: FrameType | None) -> None:
    pass


def note_shape(operator: str, shape: Any, frame: FrameType | None) -> None:
    pass


def not_computed(operator: str, error: Exception) -> None:
    import os

    if os.environ.get("VALUES_DEBUG"):
        print("not computed", operator, repr(error)[:300])
