"""Follows iterators: where each stands is a counter, and its end is a test on that."""

from __future__ import annotations

import ast
import itertools
import operator
import types
import weakref
from typing import Any

from ...compat import positions
from ...inspect import sites
from . import libraries
from .attributes import class_attribute
from .expressions import collection
from .operations import apply, compare, operate
from .recording import Recording
from .scope import Call, Evaluation, Scope
from .slots import LEFT, NEXT, POSITION, Field, Slot
from .subscripts import item_of
from .terms import OF_VALUES, UNKNOWN, Value

_BATCHES: Field = ("batches", None)
_ZERO, _ONE = Value(0), Value(1)


def advance(scope: Scope, node: Any, iterator: Value, is_done: bool = False) -> Evaluation[Value]:
    """The iterator's next item. With `is_done`, the job has already taken it."""
    recording, real = scope.recording, iterator.real
    owner = recording.owner_of(iterator)
    method = class_attribute(type(real), "__next__")  # type: ignore[arg-type]
    if isinstance(real, types.GeneratorType) or isinstance(method, types.FunctionType):
        if is_done:
            return scope.results.pop(0) if scope.results else Value(doubts=OF_VALUES)
        if isinstance(real, types.GeneratorType):
            return (yield Call(real.gi_code, {})) if real.gi_frame else Value()
        item: Value = yield Call(method.__code__, {method.__code__.co_varnames[0]: iterator}, method)
        return item if libraries.is_evaluated(method.__code__) else item.doubted(OF_VALUES)
    inner = [recording.read(owner, ("inner", at), each) for at, each in enumerate(positions.inner(real))]
    for at, each in enumerate(inner if not owner.lasts else ()):
        recording.owner_of(each)
        recording.write(owner, ("inner", at), each)
    left = positions.left(real)
    if left is not None:
        remaining = _counter(recording, owner, LEFT, left + is_done, _length_of_range(recording, real))
        if not compare(recording, node, ast.Gt, remaining, _ZERO).real:
            return Value()
        recording.write(owner, LEFT, operate(recording, ast.Sub, remaining, _ONE))
    number = None
    if (step := positions.step(real)) is not None:
        bounds = recording.ranges.get(positions.range_end(real))
        number = _counter(recording, owner, NEXT, positions.next_number(real) - step * is_done, bounds and bounds[0])
        recording.write(owner, NEXT, operate(recording, ast.Add, number, Value(step)))
    items = []
    for each in inner:
        items.append((yield from advance(scope, node, each, is_done)))
    if type(real) in (enumerate, zip):
        return collection(scope, tuple, dict(enumerate([number, *items] if number else items)))
    if number is not None:
        return number
    if type(real) is itertools.islice:
        return items[0]
    if (sequence := positions.sequence_of(real)) is not None:
        return _item_of_sequence(scope, node, sequence, remaining)
    if recording.is_sweeping and isinstance(node, ast.For) and owner.lasts and not inner:
        recording.unreadable.matters = recording.unreadable.is_sweep = True
    return Value(doubts=OF_VALUES if any(each.doubts for each in items) else iterator.doubts)


def _counter(recording: Recording, owner: Slot, field: Field, real: int, initial: Value | None = None) -> Value:
    if owner.lasts or field in recording.written.get(owner, ()):
        recording.count_on(owner, field)
        return recording.read(owner, field, real)
    return initial if initial is not None and initial.real == real else Value(real)


def _length_of_range(recording: Recording, iterator: Any) -> Value | None:
    """The formula for the length of a range that was made since the last loop head."""
    end = positions.range_end(iterator)
    if end not in recording.ranges:
        return None
    return apply(
        recording, lambda *ends: len(range(*ends)), "len(range({}, {}, {}))", *recording.ranges[end], Value(end[1])
    )


def _item_of_sequence(scope: Scope, node: Any, sequence: Any, left: Value) -> Value:
    given = scope.iterable
    is_given = given is not None and type(given.real) is type(sequence) and len(given.real) == len(sequence)
    items = given.with_real(sequence) if given and is_given else scope.recording.unexplained(sequence, node)
    item = item_of(scope, node, items, operate(scope.recording, ast.Sub, Value(len(sequence)), left))
    is_placeless = item.owner is None or not item.owner.lasts
    if is_placeless and item.real is not UNKNOWN and not item.doubts and hasattr(item.real, "__dict__"):
        return scope.recording.lasting(item.real) if item.owner is None else item
    return item


class Loaders:
    """Follows the loaders from their signals, since any code may be what asks for a batch."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._slots: weakref.WeakKeyDictionary[Any, Slot] = weakref.WeakKeyDictionary()  # by loader

    def start(self, loader: Any, replayer: Any) -> None:
        slot = self._slot(loader, replayer)
        self._recording.write(slot, POSITION, _ZERO)
        self._recording.write(slot, _BATCHES, Value(replayer.length))

    def fetch(self, loader: Any, replayer: Any, has_ended: bool) -> None:
        recording, slot = self._recording, self._slot(loader, replayer)
        position = _counter(recording, slot, POSITION, replayer.position - (not has_ended))
        if replayer.length != slot.child(_BATCHES).last and _BATCHES not in recording.written.get(slot, ()):
            recording.write(slot, _BATCHES, Value(replayer.length))  # a stream's has become known
        batches = recording.read(slot, _BATCHES, replayer.length)
        test = apply(recording, operator.lt, "({} < {})", position, batches)
        if test.term:
            recording.guard(slot, test.term, not has_ended)
        if not has_ended:
            recording.segment.batches[loader] = recording.segment.batches.get(loader, 0) + 1
            recording.write(slot, POSITION, operate(recording, ast.Add, position, _ONE))

    def _slot(self, loader: Any, replayer: Any) -> Slot:
        """A loader that is built anew for each epoch takes the slot of the one before, by where it was first used."""
        if loader not in self._slots:
            lines = tuple((id(frame.f_code), frame.f_lineno) for frame in sites.frames())
            place = (lines, self._recording.occurrence(lines))
            self._slots[loader] = self._recording.root(place, lambda: None)
        self._slots[loader].source = weakref.ref(replayer)
        return self._slots[loader]
