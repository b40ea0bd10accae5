"""Finds the large containers inside a dataset, however it is wrapped, and puts shared ones in their place."""

from __future__ import annotations

import collections
import contextlib
import itertools
import pickle
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, TypeVar

from ..inspect.objects import Reached, is_open, parts_of, walk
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
        """The container as a table. None if it cannot be shared, and `obstacle` then says why."""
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
    """Find the dataset's large containers, the largest first."""
    found: dict[int, Found] = {}
    places: dict[int, list[Callable[[Any], None]]] = collections.defaultdict(list)

    def children(owner: Reached) -> Iterator[Reached]:
        candidate = None if owner.value is dataset else _candidate(owner.path, owner.value)
        if candidate is not None:
            found[id(owner.value)], candidate.places = candidate, places[id(owner.value)]
        for step, part, place in parts_of(owner.value) if candidate is None or candidate.obstacle else ():
            kind: Any = type(part)
            if place is not None and kind in _KINDS and len(part) >= _FEWEST_ITEMS:
                places[id(part)].append(place)
            if is_open(kind):
                yield Reached(owner.path + step, part)

    collections.deque(walk([Reached("dataset", dataset)], children, _MOST_VISITS), maxlen=0)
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
