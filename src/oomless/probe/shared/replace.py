"""Finds the large containers inside a dataset, however it is wrapped, and puts shared ones in their place."""

from __future__ import annotations

import argparse
import collections
import contextlib
import functools
import itertools
import os
import pickle
import sys
import types
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, TypeVar

from .containers import SharedDict, SharedList
from .contents import Contents
from .reader import Reader
from .region import give_heap_back
from .table import PROTOCOL, Table

Dataset = TypeVar("Dataset")

_KINDS = (list, tuple, dict, collections.OrderedDict, collections.defaultdict)
_FEWEST_ITEMS, _FEWEST_OBJECTS = 100, 1000
_LARGEST_ITEM = 1 << 16  # bytes, on average: each read unpickles a whole item
_MOST_CONTAINERS = 48  # each takes three descriptors
_MOST_VISITS = 200_000
_SAMPLE = 16
_STANDARD = os.path.dirname(os.__file__) + os.sep
_CLOSED = ("torch", "numpy", "pandas", "scipy", "pyarrow", "h5py", "oomless")  # they insist on real lists
_OPEN = (types.SimpleNamespace, argparse.Namespace, functools.partial, collections.UserDict, collections.UserList)


@dataclass
class Found:
    """A large container, and each place in the dataset that holds it."""

    path: str
    container: Any
    objects: int
    obstacle: str | None
    places: list[Callable[[Any], None]] = field(default_factory=list)

    def put(self, container: Any) -> None:
        for place in self.places:
            place(container)

    def table(self) -> Table | None:
        """None if the container cannot be shared, and `obstacle` then says why."""
        if self.obstacle is not None:
            return None
        source = self.container
        try:
            table = Table.of(source.values(), source.keys()) if isinstance(source, dict) else Table.of(source)
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError, OSError) as error:
            self.obstacle = str(error)
            return None
        self.obstacle = _foreign(table.contents)
        return None if self.obstacle else table


def share(dataset: Dataset) -> Dataset:
    """Replace the large lists, tuples and dicts inside `dataset` with shared read-only ones, and return it.

    Call it once the dataset is complete. An original is freed unless something else still refers to it.
    """
    for found in find_containers(dataset):
        table = None if isinstance(found.container, collections.defaultdict) else found.table()
        if table is not None:
            found.put((SharedDict if isinstance(found.container, dict) else SharedList).reading(Reader(table)))
        found.container = None
    give_heap_back()
    return dataset


def find_containers(dataset: Any) -> list[Found]:
    """The largest first."""
    found: dict[int, Found] = {}
    seen = {id(dataset): dataset}
    queue = collections.deque([("dataset", dataset)])
    while queue and len(seen) < _MOST_VISITS:
        path, owner = queue.popleft()
        for step, part, place in itertools.islice(parts_of(owner), _MOST_VISITS):
            kind: Any = type(part)
            if id(part) not in seen and is_open(kind):
                seen[id(part)] = part
                candidate = _candidate(path + step, part)
                if candidate is not None:
                    found[id(part)] = candidate
                if candidate is None or candidate.obstacle is not None:
                    queue.append((path + step, part))
            if id(part) in found and place is not None:
                found[id(part)].places.append(place)
    ordered = sorted((each for each in found.values() if each.places), key=lambda each: -each.objects)
    for each in [each for each in ordered if each.obstacle is None][_MOST_CONTAINERS:]:
        each.obstacle = f"only the largest {_MOST_CONTAINERS} containers of a dataset are shared"
    return ordered


def _candidate(path: str, part: Any) -> Found | None:
    if type(part) not in _KINDS or len(part) < _FEWEST_ITEMS:
        return None
    sample = list(itertools.islice(part.values() if isinstance(part, dict) else part, _SAMPLE))
    contents = Contents()
    contents.add(sample, referrers=2)
    objects = (contents.objects // _SAMPLE + isinstance(part, dict)) * len(part)
    if objects < _FEWEST_OBJECTS:
        return None
    obstacle = _foreign(contents)
    with contextlib.suppress(Exception):  # making the table will say what cannot be pickled
        if obstacle is None and len(pickle.dumps(sample, PROTOCOL)) > _SAMPLE * _LARGEST_ITEM:
            obstacle = "its items are so large that reading them would be slow"
    return Found(path, part, objects, obstacle)


def _foreign(contents: Contents) -> str | None:
    return contents.foreign and f"it holds a {contents.foreign}, whose copy may behave differently"


@functools.lru_cache(maxsize=1024)
def is_open(kind: type) -> bool:
    """Whether to look inside objects of this type."""
    if issubclass(kind, (list, tuple, dict, types.FunctionType, types.MethodType, *_OPEN)):
        return True
    module = str(kind.__module__)
    if module.startswith("torch.utils.data") or module in ("__main__", "__mp_main__"):
        return True
    if module.partition(".")[0] in _CLOSED or module.startswith(str(__package__)) or issubclass(kind, Reader):
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or _STANDARD
    return "-packages/" in file or not file.startswith(_STANDARD)


def parts_of(owner: Any) -> Iterator[tuple[str, Any, Callable[[Any], None] | None]]:
    """Each part's step in a path, the part, and how to replace it. None of the owner's own code runs."""
    kind = type(owner)
    if kind is types.FunctionType:
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or ()):
            with contextlib.suppress(ValueError):  # an empty cell
                yield f".<{name}>", cell.cell_contents, functools.partial(setattr, cell, "cell_contents")
        return
    if issubclass(kind, dict):
        for key, part in dict.items(owner):
            name = f"{key!r:.40}" if type(key) in (str, int, bytes, float) else "..."  # a tensor's repr computes
            yield f"[{name}]", part, functools.partial(dict.__setitem__, owner, key)
    elif issubclass(kind, list):
        for index, part in enumerate(list.__iter__(owner)):
            yield f"[{index}]", part, functools.partial(list.__setitem__, owner, index)
    elif issubclass(kind, tuple):
        yield from ((f"[{index}]", part, None) for index, part in enumerate(tuple.__iter__(owner)))
    yield from _attributes(owner)


def _attributes(owner: Any) -> Iterator[tuple[str, Any, Callable[[Any], None] | None]]:
    with contextlib.suppress(AttributeError):
        attributes = object.__getattribute__(owner, "__dict__")
        if attributes is not owner:
            for name, part in list(attributes.items()):
                yield f".{name}", part, functools.partial(attributes.__setitem__, name)
    for base in type(owner).__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, types.MemberDescriptorType) and name != "__dict__":
                with contextlib.suppress(AttributeError):  # an empty slot
                    place = functools.partial(slot.__set__, owner) if "__slots__" in vars(base) else None
                    yield f".{name}", slot.__get__(owner), place
