"""Hands out the items of a table, and notices when the program changes one.

An item that is read is a private copy, so a change to it would be lost in silence. Each copy is therefore watched
until the program has let go of it and of all its parts, and then compared with the shared bytes.
"""

from __future__ import annotations

import itertools
import pickle
import sys
from typing import Any

from .contents import is_held
from .table import PROTOCOL, Table

_BATCH = 32  # copies that are looked at together


class ReadOnlyError(TypeError):
    """A shared container, or an item of one, was changed."""


class Reader:
    """Reads items from a table, and watches them for changes.

    A change does no harm until the item is read again, so that is when it raises.
    """

    def __init__(self, table: Table, changed: dict[int, Any] | None = None) -> None:
        self.table = table
        self.changed = changed or {}
        self._watched: dict[int, tuple[Any, bytes]] = {}  # each copy, and what it should pickle to
        self._limit = _BATCH
        self._opaque = table.contents.foreign is not None
        self._immutable = not (table.contents.mutable or self._opaque)

    def __reduce__(self) -> tuple[Any, ...]:
        self.review()
        return type(self), (self.table, self.changed)

    def read(self, index: int) -> Any:
        table = self.table
        data = table.data[table.offsets[index] : table.offsets[index + 1]]
        if self._immutable:
            return pickle.loads(data)
        entry = self._watched.get(index)
        if entry is not None and not self._has_changed(index, *entry):
            return entry[0]
        if index in self.changed:
            return self.read_changed(index)
        if len(self._watched) >= self._limit:
            self.review()
        item = pickle.loads(data)
        # A tensor's pickle holds its address, so only a pickle of this very copy can be compared with a later one.
        return self._watched.setdefault(index, (item, pickle.dumps(item, PROTOCOL) if self._opaque else data))[0]

    def review(self) -> None:
        """Note which copies have changed, and forget those that no one can change any more."""
        entries = self._watched.copy()  # other threads may read meanwhile
        items = [entry[0] for entry in entries.values()]
        held = set()
        if self._is_held(items, 2):
            held = {index for index, entry in entries.items() if self._is_held([entry[0]], 3)}
        same = _pickles(items) == [entry[1] for entry in entries.values()]
        for index, entry in entries.items():
            if (same or not self._has_changed(index, *entry)) and index not in held:
                self._watched.pop(index, None)
        self._limit = _BATCH + 2 * len(held)

    def _is_held(self, items: list[Any], referrers: int) -> bool:
        if self._opaque:  # its parts may lead anywhere
            return max(map(sys.getrefcount, items), default=0) > referrers + 1
        return is_held(items, referrers)

    def _has_changed(self, index: int, item: Any, expected: bytes) -> bool:
        now = _pickles([item])
        # Unpickling may merge equal strings, which changes the bytes but not the value.
        if now == [expected] or (not self._opaque and now == _pickles([pickle.loads(expected)])):
            return False
        self.note_change(index, item)
        self._watched.pop(index, None)
        return True

    def note_change(self, index: int, item: Any) -> None:
        self.changed[index] = None

    def read_changed(self, index: int) -> Any:
        raise ReadOnlyError(
            f"Item {index} of a shared container was changed after it was read, and the container is read-only. "
            "Change a copy of the item (copy.deepcopy), or keep this container as a plain list or dict."
        )


def _pickles(items: list[Any]) -> list[bytes] | None:
    try:
        return list(map(pickle.dumps, items, itertools.repeat(PROTOCOL)))
    except (pickle.PicklingError, TypeError, AttributeError):  # something that cannot be pickled was put in
        return None
