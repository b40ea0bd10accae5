"""The time that a shortened rehearsal plans for, counted from the first batch or backward pass."""

from __future__ import annotations

import time

from ..settings import Settings

CYCLE = 4  # batches of unlike shapes that are kept, and served in turn

settings = Settings()
loaded_at = time.monotonic()
_start: float | None = None


def start() -> None:
    global _start
    _start = _start or time.monotonic()


def share(fraction: float) -> float:
    """That fraction of the planned time, in seconds."""
    return settings.seconds * fraction


def spent() -> float:
    """The fraction of the planned time that has gone."""
    return 0.0 if _start is None else (time.monotonic() - _start) / settings.seconds
