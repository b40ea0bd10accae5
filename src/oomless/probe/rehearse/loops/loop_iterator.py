"""What is left of one pass of a loop, and the ways to leave some of it out."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import operator
import weakref
from types import GeneratorType
from typing import Any

from ...compat import iterators
from ...inspect.sizes import size_of
from ..batches.replayer import BatchReplayer, replayer_of

_SEQUENCES: tuple[type, ...] = (type(iter(range(0))), type(iter([])), type(iter(())))
_MOST_ITEMS = 20_000


class SkippableIterator:
    """A loop's iterator. It is held only while a decision is made, since dropping that ends a loader's workers."""

    def __init__(self, iterator: Any, fed_by: list[BatchReplayer], batches_each: float) -> None:
        found = list(iterators.sources(iterator))
        own_replayers = [replayer for replayer in map(replayer_of, found) if replayer]
        sequences: list[Any] = [each for each in found if isinstance(each, _SEQUENCES)]
        # A generator that wraps a loader may hold other iterators; one zipped with it sets the length.
        self._sequences = sequences if not own_replayers or isinstance(iterator, zip) else []
        self._replayers = [] if self._sequences else own_replayers or fed_by
        self._generators = [weakref.ref(each) for each in found if isinstance(each, GeneratorType)]
        self._batches_each = 1.0 if own_replayers else max(batches_each, 1.0)
        self.is_loader = bool(own_replayers)
        self.is_sequence = bool(self._sequences)

    def remaining(self) -> float:
        """How many iterations are left. Infinite where that is unknown."""
        lengths: list[float] = [operator.length_hint(each) for each in self._sequences]
        lengths += [replayer.remaining() / self._batches_each for replayer in self._replayers]
        return min(lengths, default=math.inf)

    def can_skip(self) -> bool:
        return bool(self._sequences or self._replayers)

    def skip(self, count: float) -> None:
        for sequence in self._sequences:
            _skip(sequence, int(count))
        for replayer in self._replayers:
            replayer.skip(count * self._batches_each)

    def close(self) -> bool:
        """End a loop over a generator."""
        for reference in self._generators[:1]:
            with contextlib.suppress(Exception):
                reference().close()  # type: ignore[union-attr]
                return True
        return False

    def distance_to_largest(self) -> int | None:
        """For a loop over a list of batches: how many come before the largest of those left."""
        for sequence in self._sequences:
            _, (items,), *position = sequence.__reduce__()
            if isinstance(items, (list, tuple)) and position:
                sizes = [size_of(item).bytes for item in items[position[0] : position[0] + _MOST_ITEMS]]
                return sizes.index(max(sizes)) if sizes and max(sizes) > min(sizes) else None
        return None


def _skip(sequence: Any, count: int) -> None:
    if count < 1 << 20:
        collections.deque(itertools.islice(sequence, count), maxlen=0)
        return
    position = (sequence.__reduce__()[2:] or [0])[0]  # from Python 3.12, a range counts from where it stands
    sequence.__setstate__((position or 0) + count)
