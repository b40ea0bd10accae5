"""A list and a dict that are read-only, and held once on a machine."""

from __future__ import annotations

import operator
from typing import Any, Iterable, Iterator, Mapping, NoReturn, Sequence, TypeVar, overload

from .reader import Reader, ReadOnlyError
from .table import Table

Item = TypeVar("Item")
Key = TypeVar("Key")
Self = TypeVar("Self", bound="_Shared")


class _Shared:
    _reader: Reader

    @classmethod
    def reading(cls: type[Self], reader: Reader) -> Self:
        container = cls.__new__(cls)
        container._reader = reader
        return container

    @property
    def nbytes(self) -> int:
        """The size of the one copy."""
        return len(self._reader.table.data)

    def __len__(self) -> int:
        return self._reader.table.count

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} items in {self.nbytes:,} bytes>"

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise ReadOnlyError(
            f"A {type(self).__name__} is read-only. Make the change before sharing it, or share a changed copy."
        )

    __setitem__ = __delitem__ = clear = pop = _refuse


class SharedList(_Shared, Sequence[Item]):
    """A read-only list of picklable items. Workers, and ranks with equal contents, all use one copy."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._reader = Reader(Table.of(items))

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...

    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        reader = self._reader
        count = reader.table.count
        if type(index) is int and 0 <= index < count:
            return reader.read(index)
        if isinstance(index, slice):
            return list(map(reader.read, range(count)[index]))
        if not -count <= operator.index(index) < count:
            raise IndexError("list index out of range")
        return reader.read(operator.index(index) % count)

    def __iter__(self) -> Iterator[Item]:
        return map(self._reader.read, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (list, SharedList)):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    append = extend = insert = remove = reverse = sort = __iadd__ = __imul__ = _Shared._refuse


class SharedDict(_Shared, Mapping[Key, Item]):
    """A read-only dict, in the order given. Keys are texts, bytes, numbers, None or tuples of these."""

    def __init__(self, items: Mapping[Key, Item] | Iterable[tuple[Key, Item]] = ()) -> None:
        mapping = items if isinstance(items, Mapping) else dict(items)
        self._reader = Reader(Table.of(mapping.values(), mapping.keys()))

    def __getitem__(self, key: Key) -> Item:
        index = self._reader.table.find(key)
        if index < 0:
            raise KeyError(key)
        return self._reader.read(index)

    def __contains__(self, key: Any) -> bool:
        return self._reader.table.find(key) >= 0

    def __iter__(self) -> Iterator[Key]:
        return map(self._reader.table.key, range(len(self)))

    popitem = setdefault = update = __ior__ = _Shared._refuse
