"""Makes the training loop's first random draws extreme ones, since multi-scale training picks its size that way."""

from __future__ import annotations

import collections
from types import FrameType
from typing import Callable

from ...channel import emit
from ...compat import stdlib
from ...events.loops import DrawSteered
from ...guard import guarded
from ...inspect import sites

_HIGHEST = (True, True, False)  # twice, since a step holds parts of the one before

_made: collections.Counter[tuple[str, int]] = collections.Counter()


def install(is_training: Callable[[FrameType], bool]) -> None:
    if stdlib.RANDOM.works():
        stdlib.steer_draws(lambda count, frame: _choose(count, frame, is_training))


@guarded
def _choose(count: int, frame: FrameType, is_training: Callable[[FrameType], bool]) -> int | None:
    place = (frame.f_code.co_filename, frame.f_lineno)
    if _made[place] >= len(_HIGHEST) or not sites.is_user(place[0]) or not is_training(frame):
        return None
    _made[place] += 1
    if _made[place] == 1:
        emit(DrawSteered(sites.describe(frame)))
    return count - 1 if _HIGHEST[_made[place] - 1] else 0
