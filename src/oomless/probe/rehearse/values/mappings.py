"""Memory for large shadows. On the heap they would leave holes that no budget can see, so each has a mapping."""

from __future__ import annotations

import collections
import mmap
import weakref
from typing import Any

_FILLED_AT_ONCE = mmap.MAP_PRIVATE | 0x8000  # MAP_POPULATE, which Python names from 3.10 on
_LEAST_KEPT, _MOST_SPARE = 1 << 20, 128 << 20
_SIZE_BITS = 4  # so that a size is rounded up by at most an eighth

# A new mapping's pages cost more than the arithmetic that fills them, so the latest are used again.
_spare: collections.deque[mmap.mmap] = collections.deque()


def spare_bytes() -> int:
    return sum(map(len, list(_spare)))


def buffer_of(size: int) -> Any:
    if size < _LEAST_KEPT:
        return mmap.mmap(-1, size, flags=_FILLED_AT_ONCE)
    unit = 1 << (size.bit_length() - _SIZE_BITS)
    mapping = _take(-(-size // unit) * unit)
    buffer = memoryview(mapping)[:size]
    weakref.finalize(buffer, _spare.append, mapping).atexit = False
    return buffer


def _take(size: int) -> mmap.mmap:
    found = next((each for each in reversed(list(_spare)) if len(each) == size), None)
    if found is not None:
        _spare.remove(found)
    trim()
    return found or mmap.mmap(-1, size, flags=_FILLED_AT_ONCE)


def trim() -> None:
    while spare_bytes() > _MOST_SPARE:
        _spare.popleft()
