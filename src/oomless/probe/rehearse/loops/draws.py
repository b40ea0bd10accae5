"""Makes the training loop's first random draws extreme ones, since multi-scale training picks its size that way."""

from __future__ import annotations

import collections
import random
import sys
from types import FrameType
from typing import Callable

from ... import sites
from ...channel import emit
from ...events.loops import DrawSteered
from ...guard import guarded

_DRAWS = ("randint", "randrange", "choice")
_HIGHEST = (True, True, False)  # twice, since a step holds parts of the one before

_made: collections.Counter[tuple[str, int]] = collections.Counter()


def install(is_training: Callable[[FrameType], bool]) -> None:
    """All three functions draw through one method, so they need not be replaced, and the stream stays as it was."""
    generator = vars(random)["_inst"]
    below = generator._randbelow

    def steered(count: int) -> int:
        drawn, chosen = below(count), _choose(count, sys._getframe(1), is_training)
        return drawn if chosen is None else chosen

    generator._randbelow = steered


@guarded
def _choose(count: int, frame: FrameType, is_training: Callable[[FrameType], bool]) -> int | None:
    while frame.f_back and frame.f_code.co_name in _DRAWS and frame.f_globals is vars(random):
        frame = frame.f_back
    place = (frame.f_code.co_filename, frame.f_lineno)
    if _made[place] >= len(_HIGHEST) or not sites.is_user(place[0]) or not is_training(frame):
        return None
    _made[place] += 1
    if _made[place] == 1:
        emit(DrawSteered(sites.describe(frame)))
    return count - 1 if _HIGHEST[_made[place] - 1] else 0
