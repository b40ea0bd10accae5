"""What is left of one pass of a loop by its iterator, and how to end that early."""

from __future__ import annotations

import ast
import collections
import contextlib
import itertools
import math
import weakref
from types import GeneratorType
from typing import Any

from ...compat import iterators, positions
from ..batches.replayer import BatchReplayer, replayer_of
from ..counters.outline import outline_of


class LoopIterator:
    """A loop's iterator. It is held only while a decision is made, since dropping that ends a loader's workers."""

    def __init__(self, iterator: Any, fed_by: list[BatchReplayer]) -> None:
        """`fed_by` are the loaders that end the loop, where it has no iterator of its own."""
        found = list(iterators.sources(iterator))
        direct = _direct_sources(iterator)
        self._replayers = [replayer for replayer in map(replayer_of, found) if replayer] or fed_by
        # A generator that wraps a loader may hold other iterators; one zipped with it sets the length.
        counted = [each for each in (direct if self._replayers else found) if positions.left(each) is not None]
        self._counted = counted or [each for each in direct if positions.left(each) is not None]
        self._is_direct = any(map(replayer_of, direct))
        self._others = [each for each in direct if type(each) is itertools.product]
        self._generators = [weakref.ref(each) for each in found if isinstance(each, GeneratorType)]
        self._starts_anew = any(map(_starts_anew, found))
        self._direct = [each for each in direct if positions.left(each) is not None]
        self.is_loader = bool(self._replayers)

    def remaining(self) -> float:
        """How many iterations are left. Infinite where that is unknown."""
        if self._starts_anew and not self._is_direct:
            return min((positions.left(each) or 0 for each in self._direct), default=math.inf)
        lengths: list[float] = [positions.left(each) or 0 for each in self._counted]
        lengths += [replayer.remaining() for replayer in self._replayers if self._is_direct or not lengths]
        return min(lengths, default=math.inf)

    def end(self) -> bool:
        for each in self._counted:
            positions.set_left(each, 0)
        for each in self._others:
            collections.deque(each, maxlen=0)
        for replayer in self._replayers:
            replayer.skip(math.inf)
        if self._direct or self._others or self._is_direct or (self._counted and not self._starts_anew):
            return True
        for reference in self._generators[:1]:
            with contextlib.suppress(Exception):
                reference().close()  # type: ignore[union-attr]
                return True
        return bool(self._replayers)


def _starts_anew(iterator: Any) -> bool:
    """Whether it is a generator that yields from a loop inside another. What that holds says nothing of its end."""
    frame = getattr(iterator, "gi_frame", None) if isinstance(iterator, GeneratorType) else None
    outline = frame and outline_of(frame.f_code)
    if not frame or not outline:
        return False
    delegates = any(
        isinstance(getattr(each, "value", None), ast.YieldFrom)
        for each in outline.statements_at.get(frame.f_lineno, ())
    )
    return len(outline.loops_at.get(frame.f_lineno, ())) + delegates > 1


def _direct_sources(iterator: Any) -> list[Any]:
    """The iterator, and those that give one item for each of its own."""
    return [iterator, *(each for inner in positions.inner(iterator) for each in _direct_sources(inner))]
