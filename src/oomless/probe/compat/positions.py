"""Reads and sets where a built-in iterator stands. `enumerate`, `count` and `islice` offer no way to."""

from __future__ import annotations

import collections
import ctypes
import gc
import itertools
import operator
import sys
from typing import Any

from .feature import Feature

_RANGE: Any = type(iter(range(0)))
_SEQUENCES: tuple[type, ...] = (type(iter([])), type(iter(())))
_EMPTY: list[Any] = [{}, {}.values(), {}.items(), set(), reversed([])]
_UNORDERED = tuple(type(iter(each)) for each in _EMPTY)
_COUNTS_FROM_START = sys.version_info < (3, 12)  # later, a range's iterator forgets where it began
_NEXT, _STOP, _STEP, _TAKEN = 1, 2, 3, 4  # the words of an islice, after its iterator


def _word(iterator: Any, index: int = 0) -> ctypes.c_ssize_t:
    return ctypes.c_ssize_t.from_address(id(iterator) + object.__basicsize__ + index * ctypes.sizeof(ctypes.c_ssize_t))


def _state(iterator: Any) -> Any:
    """A function, a tuple that holds the range or the sequence, and how many items have been taken."""
    return iterator.__reduce__()


def inner(iterator: Any) -> list[Any]:
    """The iterators of which it takes one item for each of its own."""
    if type(iterator) is enumerate or (type(iterator) is itertools.islice and _word(iterator, _STEP).value == 1):
        return [each for each in gc.get_referents(iterator) if _is_iterator(each)][:1]
    groups = gc.get_referents(iterator) if type(iterator) in (zip, map) else ()
    return next((list(each) for each in groups if type(each) is tuple and all(map(_is_iterator, each))), [])


def _is_iterator(value: Any) -> bool:
    return hasattr(type(value), "__next__")


def left(iterator: Any) -> int | None:
    """How many items it has yet to give at most, where it says so itself."""
    if type(iterator) is itertools.islice:
        stop, taken = _word(iterator, _STOP).value, max(_word(iterator, each).value for each in (_NEXT, _TAKEN))
        return stop - taken if stop >= 0 and _word(iterator, _STEP).value == 1 else None
    return operator.length_hint(iterator) if type(iterator) in (_RANGE, *_SEQUENCES, *_UNORDERED) else None


def can_set_left(iterator: Any, count: int) -> bool:
    now = left(iterator) or 0
    can_go_back = (type(iterator) is _RANGE and _COUNTS_FROM_START) or (type(iterator) in _SEQUENCES and now > 0)
    return count <= now or can_go_back


def set_left(iterator: Any, count: int) -> None:
    ahead = (left(iterator) or 0) - count
    if type(iterator) is itertools.islice:
        _word(iterator, _NEXT).value = _word(iterator, _TAKEN).value = _word(iterator, _STOP).value - count
    elif type(iterator) in _UNORDERED:
        collections.deque(itertools.islice(iterator, ahead), maxlen=0)
    else:
        iterator.__setstate__((_state(iterator)[2] or 0) + ahead)


def step(iterator: Any) -> int | None:
    """The difference between two of its numbers, if it counts."""
    if type(iterator) is _RANGE:
        return _state(iterator)[1][0].step
    is_count = type(iterator) is itertools.count and repr(iterator)[len("count(") : -1].lstrip("-").isdigit()
    return 1 if is_count or type(iterator) is enumerate else None


def next_number(iterator: Any) -> int:
    if type(iterator) is _RANGE:
        _, (numbers,), taken = _state(iterator)
        return numbers.start + (taken or 0) * numbers.step
    if step(iterator) is None:
        raise TypeError("It does not count.")
    return _word(iterator).value


def set_next_number(iterator: Any, number: int) -> None:
    """A range's next number follows from what is left of it."""
    if type(iterator) is not _RANGE:
        _word(iterator).value = number


def range_end(iterator: Any) -> tuple[int, int]:
    """The number after a range's last, and its step. Any other iterator has the step 0."""
    if type(iterator) is not _RANGE:
        return 0, 0
    numbers = _state(iterator)[1][0]
    return numbers.start + len(numbers) * numbers.step, numbers.step


def sequence_of(iterator: Any) -> Any:
    """The list or tuple that it goes through, or None."""
    return _state(iterator)[1][0] if type(iterator) in _SEQUENCES else None


def _self_test() -> bool:
    numbers, counter = iter(range(0, 100, 2)), itertools.count(7)
    numbered = enumerate(itertools.islice(zip(numbers, counter), 30), 1)
    next(numbered)
    part = inner(numbered)[0]
    if (next_number(numbered), next_number(counter), left(part), inner(inner(part)[0])) != (
        2,
        8,
        29,
        [numbers, counter],
    ):
        return False
    set_next_number(numbered, 30)
    set_next_number(counter, 36)
    set_left(part, 1)
    set_left(numbers, 21)
    return list(numbered) == [(30, (58, 36))]


FEATURE = Feature("the positions of iterators", _self_test)
