"""Notes the numbers that are handed to code which may allocate by them."""

from __future__ import annotations

import math
from typing import Any, Iterator

from . import branches, libraries
from .paths import SizeSeen
from .scope import Scope
from .terms import Value, is_number

_MOST_SIZES = 64  # on one path


def note(scope: Scope, node: Any, value: Value, bytes_each: int = 0, is_stored: bool = False) -> None:
    """Have forecasts follow the value, or the numbers inside it."""
    recording = scope.recording
    if scope.is_quiet or libraries.is_scheduler(scope.code):
        return
    for part in _with_items(scope, value):
        if part.doubts and _may_be_a_size(part.real):
            branches.meet_size(scope, node, part.doubts)
    for part in recording.moving_parts(value):
        scope.handed_over.append(part)
        for term, real in _numbers_in(part.term or "", part.real):
            if term not in recording.segment.sizes and len(recording.segment.sizes) < _MOST_SIZES:
                site = (node, recording.occurrence((node, SizeSeen)))
                recording.segment.sizes[term] = SizeSeen(site, real, bytes_each, is_stored)
        if recording.is_sweeping and not is_number(part.real):
            recording.pin(node, part)


def _with_items(scope: Scope, value: Value) -> Iterator[Value]:
    fields = scope.recording.written.get(value.owner) if value.owner else None
    items = [each for field, each in fields.items() if field[0] == "item"] if fields else []
    yield from items if items and type(value.real) in (tuple, list) else [value]


def _may_be_a_size(real: Any) -> bool:
    return (is_number(real) and not isinstance(real, float)) or type(real) in (bool, tuple)


def _numbers_in(term: str, real: Any) -> Iterator[tuple[str, Any]]:
    if is_number(real) and math.isfinite(real):
        yield term, real
    elif type(real) in (tuple, list, dict) and len(real) <= _MOST_SIZES:
        for key in real if type(real) is dict else range(len(real)):
            yield from _numbers_in(f"{term}[{key!r}]", real[key])
