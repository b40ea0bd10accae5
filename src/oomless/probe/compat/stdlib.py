"""Private parts of `multiprocessing`."""

from __future__ import annotations

import multiprocessing.process
import multiprocessing.reduction
from typing import Any

from .feature import Feature


def is_unpickling() -> bool:
    """Whether this process was spawned, and is still reading what its parent sent."""
    return bool(getattr(multiprocessing.process.current_process(), "_inheriting", False))


def process_reducers() -> dict[type, Any]:
    """The table, by type, of how multiprocessing pickles objects for another process."""
    return multiprocessing.reduction.ForkingPickler._extra_reducers  # type: ignore[attr-defined]


REDUCERS = Feature("multiprocessing's reducers", lambda: isinstance(process_reducers(), dict))
