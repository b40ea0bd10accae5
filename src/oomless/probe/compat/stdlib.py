"""Private parts of `random` and `multiprocessing`."""

from __future__ import annotations

import multiprocessing.process
import multiprocessing.reduction
import random
import sys
from types import FrameType
from typing import Any, Callable

from .feature import Feature

_DRAWS = ("randint", "randrange", "choice")


def steer_draws(choose: Callable[[int, FrameType], int | None], generator: Any = None) -> None:
    """Let `choose(outcomes, caller)` pick the outcome of `random.randint`, `randrange` and `choice`.

    All three draw through one method, so they need not be replaced, and the stream stays as it was.
    """
    generator = generator or vars(random)["_inst"]
    below = generator._randbelow

    def steered(count: int) -> int:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_name in _DRAWS and frame.f_globals is vars(random):
            frame = frame.f_back
        drawn, chosen = below(count), choose(count, frame)
        return drawn if chosen is None else chosen

    generator._randbelow = steered


def is_unpickling() -> bool:
    """Whether this process was spawned, and is still reading what its parent sent."""
    return bool(getattr(multiprocessing.process.current_process(), "_inheriting", False))


def process_reducers() -> dict[type, Any]:
    """The table, by type, of how multiprocessing pickles objects for another process."""
    return multiprocessing.reduction.ForkingPickler._extra_reducers  # type: ignore[attr-defined]


def _steers() -> bool:
    own = random.Random(0)
    steer_draws(lambda count, _: count - 1, own)
    highest = own.randint(1, 1000), own.randrange(1000), own.choice(range(1000))
    return highest == (1000, 999, 999) and isinstance(vars(random)["_inst"], random.Random)


RANDOM = Feature("steering random draws", _steers)
REDUCERS = Feature("multiprocessing's reducers", lambda: isinstance(process_reducers(), dict))
