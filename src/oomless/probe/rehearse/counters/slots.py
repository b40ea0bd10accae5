"""A place in the job that holds a value: a variable, an attribute, an item, a length, or where an iterator stands.

A slot is named by the way to it, and not by the object, so it keeps nothing alive and outlasts an object that each
epoch builds anew.
"""

from __future__ import annotations

import collections
import itertools
from typing import Any, Callable, Iterator, Tuple

from ...compat import positions
from .attributes import MISSING, set_attribute, stored_attribute
from .terms import CERTAIN, OBJECT, Doubts, is_scalar

Field = Tuple[str, Any]
LENGTH: Field = ("length", None)
LEFT: Field = ("left", None)  # the items that an iterator has yet to give
NEXT: Field = ("next", None)  # the number that it gives next
POSITION: Field = ("position", None)  # of a loader in its epoch
RESUMES_AT: Field = ("line", None)  # of a generator

_READERS: dict[str, Callable[[Any, Any], Any]] = {
    "local": lambda scope, name: scope.variable(name),
    "loop": lambda scope, line: scope.iterators[line],
    "line": lambda scope, _: scope.line,
    "attribute": stored_attribute,
    "item": lambda holder, key: dict.get(holder, key, MISSING) if isinstance(holder, dict) else holder[key],
    "cell": lambda function, index: function.__closure__[index].cell_contents,
    "length": lambda holder, _: len(holder) if isinstance(holder, (list, collections.deque, dict, set)) else MISSING,
    "inner": lambda iterator, index: positions.inner(iterator)[index],
    "left": lambda iterator, _: positions.left(iterator),
    "next": lambda iterator, _: positions.next_number(iterator),
    "position": lambda replayer, _: replayer.position,
    "batches": lambda replayer, _: replayer.length,
}
_WRITERS: dict[str, Callable[[Any, Any, Any], object]] = {
    "local": lambda scope, name, value: scope.set_variable(name, value),
    "attribute": set_attribute,
    "item": lambda holder, key, value: (dict if isinstance(holder, dict) else list).__setitem__(holder, key, value),
    "cell": lambda function, index, value: setattr(function.__closure__[index], "cell_contents", value),
    "left": lambda iterator, _, left: positions.set_left(iterator, left),
    "next": lambda iterator, _, number: positions.set_next_number(iterator, number),
    "position": lambda replayer, _, position: replayer.move_to(position),
}
_numbers = itertools.count()


def read_field(holder: Any, field: Field) -> Any:
    """The field's value, or MISSING."""
    try:
        return _READERS[field[0]](holder, field[1])
    except (LookupError, AttributeError, TypeError, ValueError):
        return MISSING


def token_of(real: Any) -> Any:
    """What a forecast knows of a value."""
    return real if real is MISSING or is_scalar(real) else OBJECT


class Slot:
    """With a `source` it is a root. With neither that nor a parent, it stands for an object that has no place yet."""

    def __init__(
        self, parent: Slot | None = None, field: Field = ("", None), source: Callable[[], Any] | None = None
    ) -> None:
        self.parent, self.field, self.source = parent, field, source
        # Of an object that has no other home: the number of that segment.
        self.first_seen_in: int | None = parent.first_seen_in if parent else None
        self.label = ""  # of a root, for the debug log
        self.name = f"s{next(_numbers)}"
        self.children: dict[Field, Slot] = {}
        self.lasts = parent is not None or source is not None  # it was there at the last loop head
        self.last: Any = MISSING  # its token, when it was last read or written
        self.moves = False  # it has been seen to change
        self.has_formula = True  # for each of its changes
        self.doubts: Doubts = CERTAIN
        self.parameters: tuple[str, ...] = ()  # of a frame
        self.occupant = 0  # the id of the object whose home it is
        self.aliases: set[Slot] = set()  # the homes of the objects that it has been given

    def __str__(self) -> str:
        return f"{self.parent}.{self.field[1] or self.field[0]}" if self.parent else self.label

    def child(self, field: Field) -> Slot:
        return self.children.get(field) or self.children.setdefault(field, Slot(self, field))

    def descendants(self) -> Iterator[Slot]:
        for child in self.children.values():
            yield child
            yield from child.descendants()

    @property
    def root_lasts(self) -> bool:
        """False in a frame that began after the last loop head, where the slot holds another call's variable."""
        return self.parent.root_lasts if self.parent else self.lasts

    @property
    def is_gone(self) -> bool:
        """Whether it is of an object that has no home, and has died."""
        return self.parent.is_gone if self.parent else self.first_seen_in is not None and self.get() is MISSING

    @property
    def is_counter(self) -> bool:
        """Whether forecasts follow it."""
        return self.moves and self.has_formula

    def get(self) -> Any:
        if self.parent is None:
            found = self.source() if self.source else None
            return MISSING if found is None else found
        holder = self.parent.get()
        return MISSING if holder is MISSING else read_field(holder, self.field)

    def is_settable(self) -> bool:
        holder = self.parent.get() if self.parent else MISSING
        if self.field == LENGTH:
            return isinstance(holder, (list, collections.deque))
        return self.field[0] in _WRITERS and (self.field[0] != "item" or isinstance(holder, (dict, list)))

    def set(self, value: Any) -> None:
        assert self.parent is not None
        _WRITERS[self.field[0]](self.parent.get(), self.field[1], value)
        self.last = value
