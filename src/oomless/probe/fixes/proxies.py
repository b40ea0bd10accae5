"""What a script sees in place of its list or dict. It was not written for a read-only one, so these give way.

Looking up, measuring and iterating use the shared copy. A change, or a use that would be slow, makes the container
private again. A changed item is kept by the process that changed it, just as a plain list's would be.
"""

from __future__ import annotations

import collections.abc
import copy
import weakref
from typing import Any, Callable, ClassVar, Iterator

from ..shared import SharedDict, SharedList
from ..shared.reader import Reader
from ..shared.region import is_starting_process
from ..shared.table import Table
from .outcomes import declined, failure

FIX = "share_datasets"
_SMALL = 4 << 20  # bytes; such a container may be a vocabulary, which is read many times for each sample
_READS_PER_ITEM = 4
_CHEAP_REVIEW = 4096  # items


class KeepingReader(Reader):
    def note_change(self, index: int, item: Any) -> None:
        self.changed[index] = item

    def read_changed(self, index: int) -> Any:
        return self.changed[index]

    def __reduce__(self) -> tuple[Any, ...]:
        """Send along the items that the script holds, so that all else that is pickled refers to the same ones."""
        self.review()
        return type(self), (self.table, {**self.changed, **{index: entry[0] for index, entry in self._watched.items()}})


class UnchangingReader(Reader):
    """A reader that forbids changes, for items that have other referrers, which would not see a change to a copy."""

    all: ClassVar[weakref.WeakSet[UnchangingReader]] = weakref.WeakSet()

    def __init__(self, table: Table, changed: dict[int, Any] | None = None) -> None:
        super().__init__(table, changed)
        self._batches = 0
        self.all.add(self)

    def end_batch(self) -> None:
        """Look for changed items, ever more rarely if there are many.

        While the script holds many items, looking at all of them after each batch would be slow.
        """
        self._batches += 1
        if len(self._watched) <= _CHEAP_REVIEW or self._batches & (self._batches - 1) == 0:
            self.review()

    def note_change(self, index: int, item: Any) -> None:
        reason = "the script changes its items, which it also refers to from other places"
        raise failure(FIX, f"a container of {self.table.count:,} items", reason)


class CopyOnWriteProxy:
    def __init__(self, path: str, original: Any, table: Table) -> None:
        self._path = path
        self._kind = type(original)
        self._factory = getattr(original, "default_factory", None)
        self._reader: Reader | None = (UnchangingReader if table.contents.aliased else KeepingReader)(table)
        self._target: Any = (SharedDict if issubclass(self._kind, dict) else SharedList).reading(self._reader)
        self._guard = self._reader if table.contents.aliased else None  # goes on watching a private copy's items
        self._reads_left = _READS_PER_ITEM * table.count if len(table.data) < _SMALL else -1

    def _plain(self) -> Any:
        if self._reader is None:  # it may have been shared again since, for later workers
            return self._target._plain() if isinstance(self._target, CopyOnWriteProxy) else self._target
        if self._kind is collections.defaultdict:
            return self._kind(self._factory, self._target.items())
        return self._kind(self._target.items() if issubclass(self._kind, dict) else self._target)

    def _private(self, reason: str) -> Any:
        if self._reader is not None or isinstance(self._target, CopyOnWriteProxy):
            self._target, self._reader, self._reads_left = self._plain(), None, -1
            declined(FIX, self._path, f"{reason}, so that process has a private copy again")
        return self._target

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return self._kind

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Pickle for a new process, or else as the plain container.

        A file or a deep copy gets the plain container, which can be read without oomless.
        """
        if is_starting_process():
            return _rebuilt, (type(self), vars(self))
        plain = self._plain()
        if self._kind is tuple:
            return tuple, (list(plain),)
        arguments = (self._factory,) if self._kind is collections.defaultdict else ()
        parts = (None, iter(plain.items())) if isinstance(plain, dict) else (iter(plain), None)
        return (self._kind, arguments, None, *parts)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._kind, name):
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        return getattr(self._plain() if name == "copy" else self._private(f"the script calls its `{name}`"), name)

    def __hash__(self) -> int:
        return hash(self._plain())

    def __len__(self) -> int:
        return len(self._target)

    def __getitem__(self, key: Any) -> Any:
        self._reads_left -= 1
        if self._reads_left == 0:
            self._private("it is small and read very often")
        return self._target[key]


def _rebuilt(kind: type[CopyOnWriteProxy], attributes: dict[str, Any]) -> CopyOnWriteProxy:
    proxy = object.__new__(kind)
    vars(proxy).update(attributes)
    return proxy


class SequenceProxy(CopyOnWriteProxy):
    def __getitem__(self, key: Any) -> Any:
        item = CopyOnWriteProxy.__getitem__(self, key)
        return self._kind(item) if type(key) is slice else item

    def __iter__(self) -> Iterator[Any]:
        index = 0
        while index < len(self._target):  # the loop's body may change the list
            yield self._target[index]
            index += 1

    def __contains__(self, item: Any) -> bool:
        return item in self._private("the script searches it")


class MappingProxy(CopyOnWriteProxy):
    def __getitem__(self, key: Any) -> Any:
        try:
            return CopyOnWriteProxy.__getitem__(self, key)
        except KeyError:
            if self._factory is None:
                raise
        return self._private("the script reads a missing key, which adds it")[key]

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self._target else default

    def __iter__(self) -> Iterator[Any]:
        return iter(self._target)

    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(self._target))

    def __contains__(self, key: Any) -> bool:
        return key in self._target

    def keys(self) -> Any:
        return collections.abc.KeysView(self)

    def values(self) -> Any:
        return collections.abc.ValuesView(self)

    def items(self) -> Any:
        return collections.abc.ItemsView(self)


def _operator(name: str, changes: bool) -> Callable[..., Any]:
    def call(self: CopyOnWriteProxy, *others: Any) -> Any:
        others = tuple(each._plain() if isinstance(each, CopyOnWriteProxy) else each for each in others)
        if name == "__radd__":  # lists and tuples have none
            return others[0] + self._plain()
        if not hasattr(self._kind, name) and name not in ("__setitem__", "__delitem__"):
            return NotImplemented
        plain = self._private("the script changes it") if changes else self._plain()
        result = getattr(plain, name)(*others)
        return self if changes and result is plain else result

    return call


for _name in ("setitem", "delitem", "iadd", "imul", "ior"):
    setattr(CopyOnWriteProxy, f"__{_name}__", _operator(f"__{_name}__", changes=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "add", "radd", "mul", "rmul", "or", "ror", "repr"):
    setattr(CopyOnWriteProxy, f"__{_name}__", _operator(f"__{_name}__", changes=False))


def proxy_for(path: str, original: Any, table: Table) -> CopyOnWriteProxy:
    return (MappingProxy if isinstance(original, dict) else SequenceProxy)(path, original, table)


def without_proxies(value: Any, seen: dict[int, Any] | None = None) -> Any:
    """The value with plain containers for its proxies. Lists, tuples and dicts around them are copied, and no others.

    A proxy can only be pickled as a call of `list` or `dict`, which `torch.load` refuses by default.
    """
    seen, kind = {} if seen is None else seen, type(value)
    if id(value) in seen:
        return seen[id(value)]
    if issubclass(kind, CopyOnWriteProxy):
        plain = value._plain()
    elif kind in (list, tuple) or issubclass(kind, dict):
        plain = value
    else:
        return value
    seen[id(value)] = plain
    parts = dict.items(plain) if isinstance(plain, dict) else enumerate(plain)
    changed = {key: new for key, part in parts if (new := without_proxies(part, seen)) is not part}
    if changed and isinstance(plain, tuple):
        seen[id(value)] = tuple(changed.get(index, part) for index, part in enumerate(plain))
    elif changed:
        seen[id(value)] = plain = copy.copy(plain)
        for key, part in changed.items():
            plain[key] = part
    return seen[id(value)]
