"""The layout of a container in its region: pickled items, pickled keys, their offsets, and a hash table of the keys."""

from __future__ import annotations

import itertools
import pickle
import zlib
from array import array
from typing import Any, Iterable, Iterator

from .contents import Contents
from .region import Region

PROTOCOL = 4
_CHUNK = 512
_WORD = 8


class Table:
    def __init__(self, region: Region, count: int, slots: int, contents: Contents) -> None:
        self.region, self.count, self.contents = region, count, contents
        words = (2 * count if slots else count) + 1 + slots
        index = memoryview(region.data)[-words * _WORD :].cast("Q")
        self.data, self.offsets, self._slots = region.data, index[: words - slots], index[words - slots :]

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.region, self.count, len(self._slots), self.contents)

    @classmethod
    def of(cls, items: Iterable[Any], keys: Iterable[Any] | None = None) -> Table:
        """Reads the items once, a few at a time. Keys must be distinct, and can be read twice."""
        offsets, slots, contents = array("Q", [0]), array("Q"), Contents()

        def chunks() -> Iterator[bytes]:
            yield from _pickled(items, offsets, contents)
            if keys is not None:
                slots.extend(_hash_table(keys, len(offsets) - 1))
                yield from _pickled(keys, offsets, None)
            yield from (bytes(-offsets[-1] % _WORD), offsets.tobytes(), slots.tobytes())

        region = Region.holding(chunks())
        return cls(region, (len(offsets) - 1) // (1 if keys is None else 2), len(slots), contents)

    def pickled(self, index: int) -> bytes:
        return self.data[self.offsets[index] : self.offsets[index + 1]]

    def key(self, index: int) -> Any:
        return pickle.loads(self.pickled(self.count + index))

    def find(self, key: Any) -> int:
        """The index of the key, or -1."""
        slots, mask = self._slots, len(self._slots) - 1
        slot = _first_slot(key, mask)
        while slots[slot]:
            if self.key(slots[slot] - 1) == key:
                return slots[slot] - 1
            slot = (slot + 1) & mask
        return -1


def _pickled(items: Iterable[Any], offsets: array[int], contents: Contents | None) -> Iterator[bytes]:
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, _CHUNK)):
        if contents is not None:
            contents.add(chunk, referrers=2)  # the chunk, and the container that it came from
        parts = list(map(pickle.dumps, chunk, itertools.repeat(PROTOCOL)))
        offsets.extend(itertools.accumulate(map(len, parts), initial=offsets.pop()))
        yield b"".join(parts)


def _hash_table(keys: Iterable[Any], count: int) -> array[int]:
    mask = (1 << (2 * count).bit_length()) - 1
    slots = array("Q", bytes(_WORD * (mask + 1)))
    for number, key in enumerate(keys, 1):
        if not _is_portable(key):
            raise TypeError(f"A shared key must be a str, bytes, a number, None or a tuple of these, not {key!r:.60}.")
        slot = _first_slot(key, mask)
        while slots[slot]:
            slot = (slot + 1) & mask
        slots[slot] = number
    return slots


def _is_portable(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_portable, key))
    is_number = isinstance(key, (int, float)) or (type(key).__module__ == "numpy" and key.dtype.kind in "biuf")
    return key is None or isinstance(key, (str, bytes)) or (is_number and key == key)


def _first_slot(key: Any, mask: int) -> int:
    return (_portable_hash(key) * 0x9E3779B97F4A7C15 >> 32) & mask


def _portable_hash(key: Any) -> int:
    """A hash that is the same in every process.

    Python's own differs between processes for texts and None. Numbers keep theirs, so that 1 finds 1.0.
    """
    if isinstance(key, str):
        return zlib.crc32(key.encode("utf-8", "surrogatepass"))
    if isinstance(key, bytes):
        return zlib.crc32(key)
    if isinstance(key, tuple):
        return hash(tuple(map(_portable_hash, key)))
    return 0 if key is None else hash(key)
