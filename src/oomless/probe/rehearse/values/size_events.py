"""Records the sizes that synthetic values decided, and how much larger real data could make them."""

from __future__ import annotations

import dataclasses
from types import FrameType
from typing import Any, Hashable

from ...channel import emit
from ...events.values import SizeDecided
from ...guard import guarded
from ...inspect import sites
from ...sized_operators import SizedOperator
from . import policy
from .origins import CHOICE, MASKS, ROUNDED
from .taint_events import HARMLESS_FILES

_FEWEST_ROUTED = 16  # two smaller masks may miss each other by chance
_SLACK = 1.1  # an event's spread has room for this much more, so that few are written


class _SizePlace:
    def __init__(self, frame: FrameType) -> None:
        self.event = SizeDecided(sites.user_site(frame) or sites.describe(frame), len(_places), 0.0, chosen=True)
        self.largest, self.smallest = 0.0, float("inf")
        self.last: tuple[int, Any] = (-1, None)  # the policy's step, and the mask

    def update(self, **fields: Any) -> None:
        if any(getattr(self.event, name) != value for name, value in fields.items()):
            self.event = dataclasses.replace(self.event, **fields)
            emit(self.event)


_places: dict[Hashable, _SizePlace] = {}


def _place_of(frame: FrameType) -> _SizePlace:
    user = next((each for each in sites.frames(frame) if sites.is_user(each.f_code.co_filename)), frame)
    key = (frame.f_code, frame.f_lineno, user.f_code, user.f_lineno)
    return _places.get(key) or _places.setdefault(key, _SizePlace(frame))


@guarded
def note_size(sized: SizedOperator, operands: list[Any], result: Any, origin: int, frame: FrameType | None) -> None:
    if frame is None or frame.f_code.co_filename.endswith(HARMLESS_FILES):  # backward only repeats shapes
        return
    if sized.bounds is None:
        if origin & (MASKS | ROUNDED) and not sized.counts_values:
            note_count(origin, frame)
        return
    if not operands[0].numel():
        return
    place, operand = _place_of(frame), operands[0]
    place.largest = max(place.largest, operand.numel())
    place.smallest = min(place.smallest, sized.bounds.share(operand, result) * operand.numel())
    spread = place.event.spread
    if spread is not None and place.largest > spread * place.smallest:
        ratio = place.largest / place.smallest if place.smallest else None
        spread = ratio and (ratio * _SLACK if ratio > 1 else 1.0)
    routed = place.event.routed or (origin == CHOICE and _takes_another_part(place, operand, result))
    chosen = place.event.chosen and origin == CHOICE
    place.update(spread=spread, chosen=chosen, routed=routed)


def _takes_another_part(place: _SizePlace, mask: Any, result: Any) -> bool:
    """Whether the place's last mask, in the same step, selected none of the same elements."""
    if mask.dtype.is_floating_point or len(result) < _FEWEST_ROUTED:
        return False
    (step, before), place.last = place.last, (policy.current.step, mask != 0)
    return step == policy.current.step and before.shape == mask.shape and not (before & place.last[1]).any()


@guarded
def note_count(origin: int, frame: FrameType) -> None:
    """Note a synthetic number that the script uses as a size, or that keeps it from some work."""
    place = _place_of(frame)
    has_bound = place.event.has_bound and not origin & ROUNDED
    place.update(spread=None, has_bound=has_bound, chosen=place.event.chosen and origin == CHOICE)
