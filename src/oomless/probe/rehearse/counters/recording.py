"""What the job reads, tests and writes between two loop heads, in terms of its state at the first."""

from __future__ import annotations

import ast
import collections
import functools
import re
import types
import weakref
from typing import TYPE_CHECKING, Any, Callable, Collection, Hashable

from . import libraries
from .attributes import MISSING
from .paths import Machine, Segment
from .slots import LENGTH, Field, Slot, read_field, token_of
from .terms import (
    CERTAIN,
    OBJECT,
    OF_VALUES,
    SMALL,
    UNKNOWN,
    Doubts,
    TensorOutline,
    Value,
    are_same,
    is_number,
    is_plain,
    is_scalar,
    is_tensor,
    literal,
    outlined,
)
from .unreadable import Unreadable

if TYPE_CHECKING:
    from .scope import Scope

_CODE = (types.FunctionType, types.BuiltinFunctionType, types.MethodType)
_NUMBERS = re.compile(r"[-+()\d.e]+")
_ADOPTED_DEPTH = 4
_IDLE_CALLS = 12
_MOST_HOMES, _MOST_ALIASES = 50_000, 16


class _Gone:
    """Stands for an object that a field was given, without keeping it alive."""

    __slots__ = ("identity",)

    def __init__(self, identity: int) -> None:
        self.identity = identity


def identity_of(real: Any) -> int:
    return real.identity if type(real) in (_Gone, TensorOutline) else id(real)


class Recording:
    """Lasts as long as the outermost loop."""

    def __init__(self) -> None:
        self.is_open = True
        self.segments = 1  # so far, with the open one
        self.machine = Machine()
        self.segment = Segment()
        self.current: Scope | None = None  # the innermost frame that is followed
        self.unreadable = Unreadable()  # of the innermost loop
        self.scopes: weakref.WeakValueDictionary[tuple[int, int], Scope] = weakref.WeakValueDictionary()
        self.may_be_bounded = False  # something that grows is trimmed or overwritten, in a way that has no formula
        self.head: Hashable = None  # the loop at whose head the segment began
        self.is_sweeping = False  # the innermost loop holds others, so each word that it picks is a new trial
        # While a test that may end a loop is evaluated, this takes each comparison's site and difference.
        self.testing_end: Callable[[Hashable, float], None] | None = None
        self.testing_in: Scope | None = None
        self.dependences = 0  # rises whenever the job uses or changes anything but constants and new objects
        self._roots: dict[Hashable, Slot] = {}
        self._homes: dict[int, Slot] = {}  # by an object's id: the first slot in which it was seen
        self._homeless: dict[Hashable, list[Slot]] = {}
        self._abandoned: set[Slot] = set()  # homes that an object has outlived
        self._counting: dict[int, Doubts] = {}  # by the id of a tensor
        self._first_seen: dict[Hashable, Any] = {}
        self._begin()

    def _begin(self) -> None:
        self.written: dict[Slot, dict[Field, Value]] = {}
        self.newborn: dict[int, tuple[Slot, weakref.ref[Any]]] = {}
        self.ranges: dict[tuple[int, int], tuple[Value, Value]] = {}  # start and stop, by the real stop and step
        self.arguments_of: dict[int, dict[str, Value]] = {}  # by a generator's code, until it starts
        self.constants: list[Slot] = []  # in the order in which they were read
        self._idle_calls: dict[Hashable, int] = {}  # how many in a row, by the function and the calling statement
        self._met: collections.Counter[Hashable] = collections.Counter()

    def close(self) -> None:
        for scope in list(self.scopes.values()):
            scope.end()
        self.is_open, self.current, self.testing_in = False, None, None

    def root(self, key: Hashable, source: Callable[[], Any]) -> Slot:
        return self._roots.get(key) or self._roots.setdefault(key, Slot(source=source))

    def occurrence(self, site: Hashable) -> int:
        """How often this was asked of the site before, since the last loop head."""
        self._met[site] += 1
        return self._met[site] - 1

    def note_call(self, code: types.CodeType, caller: Hashable, is_idle: bool) -> None:
        """A call is idle if it ran no model, and had nothing to do with counters."""
        key = (id(code), caller)
        self._idle_calls[key] = self._idle_calls.get(key, 0) + 1 if is_idle else -_MOST_HOMES

    def is_idle(self, code: types.CodeType, caller: Hashable) -> bool:
        """Whether the statement has made so many idle calls in this segment that more would tell nothing."""
        return self._idle_calls.get((id(code), caller), 0) >= _IDLE_CALLS

    def read(self, owner: Slot, field: Field, real: Any, inherited: Doubts = CERTAIN) -> Value:
        """The value of a field that holds `real`. `inherited` are the doubts about its owner."""
        if type(real) in _CODE:
            return Value(real)
        fields = self.written.get(owner)
        stored = fields.get(field) if fields else None
        if stored is not None:
            self.dependences += owner.lasts or stored.term is not None
            return self.settle(stored, real, field)
        if not owner.lasts:
            return self.unexplained(real, field, inherited)
        slot, token = owner.child(field), token_of(real)
        if slot.last is MISSING and token is not OBJECT and field[1] in libraries.counters:
            self._move(slot)
        if slot.last is not token and slot.last is not MISSING and not are_same(slot.last, token):
            self._lose(slot, inherited or owner.doubts or frozenset([self.unreadable]))
        slot.last = token
        if slot.moves:
            self.segment.followed.add(slot)
            self.dependences += 1
        elif self.current is None or not self.current.is_quiet:
            self.segment.fixed.add(slot)
            self.constants.append(slot)
        term = slot.name if slot.moves and slot.has_formula else None
        if token is not OBJECT:
            return Value(real, term, slot.doubts | owner.doubts if owner.doubts else slot.doubts, slot)
        if is_tensor(real):
            return Value(TensorOutline(real), term, self._counting.get(id(real), CERTAIN))
        # What a function was given outlives its frame.
        is_given = field[0] == "local" and field[1] in owner.parameters and type(real).__weakrefoffset__
        home = (is_given and self.lasting(real).owner) or self._home(real, slot)
        return Value(real, term, home.doubts | inherited, home)

    def take_for_constants(self, slots: Collection[Slot]) -> None:
        """As if these had been read."""
        self.segment.fixed.update(slots)
        self.constants += slots

    def settle(self, predicted: Value, real: Any, site: Hashable) -> Value:
        """Join what was predicted of a value to what it turned out to be."""
        guess = predicted.real
        if guess is UNKNOWN and predicted.doubts:
            predicted = Value(guess, None, predicted.doubts - {self.unreadable.of_state}, predicted.owner)
        if is_scalar(real):
            if guess is real or (is_scalar(guess) and are_same(guess, real)):
                return predicted
            if predicted.timed and is_scalar(guess):
                return predicted.with_real(real)
            lost = frozenset([self.unreadable]) if predicted.term else CERTAIN
            return self.unexplained(real, site, predicted.doubts | lost)
        if is_tensor(real):
            return Value(TensorOutline(real), doubts=predicted.doubts - OF_VALUES - {self.unreadable})
        if identity_of(guess) == id(real) or (predicted.owner is not None and not predicted.owner.lasts):
            return predicted.with_real(real)
        is_data = self.unreadable in predicted.doubts and not is_plain(real)
        return self.unexplained(
            real, site, predicted.doubts - {self.unreadable} | OF_VALUES if is_data else predicted.doubts
        )

    def unexplained(self, real: Any, site: Hashable, doubts: Doubts = CERTAIN) -> Value:
        """A value of unknown origin. It is taken for a constant until it differs between two iterations."""
        is_of_shapes = self.current is not None and self.current.is_in_model and not isinstance(site, ast.Call)
        if (is_number(real) or type(real) is str) and not doubts and not is_of_shapes:
            self.dependences += 1
            key = (self.head, site, self.occurrence(site))
            first = self._first_seen.setdefault(key, real)
            if first is MISSING or not are_same(first, real):
                self._first_seen[key], doubts = MISSING, frozenset([self.unreadable])
        if real is UNKNOWN or real is MISSING:
            return Value(doubts=doubts)
        if is_scalar(real):
            return Value(real, None, doubts)
        return Value(outlined(real), None, doubts, None if is_tensor(real) else self._known_owner(real))

    def owner_of(self, value: Value) -> Slot:
        """The slot under which an object's fields are kept."""
        if value.owner is None:
            value.owner = self._known_owner(value.real) or Slot()
        return value.owner

    def lasting(self, real: Any) -> Value:
        """An object that unfollowed code hands over, such as a callback's `self`, and that outlasts the iteration."""
        value = self.unexplained(real, None)
        if value.owner is None and type(real).__weakrefoffset__ and not is_tensor(real) and not is_scalar(real):
            value.owner = self._homes[id(real)] = self._vacant_root(type(real))
            leave = functools.partial(self._homes.pop, id(real))  # the dead reference is its default
            value.owner.source, value.owner.first_seen_in = weakref.ref(real, leave), self.segments
        return value

    def _vacant_root(self, kind: type) -> Slot:
        """A new object takes over from a dead one that was first seen alike, with what is known of its fields."""
        roots = self._homeless.setdefault((kind, self.head, self.current and self.current.node), [])
        root = next((each for each in roots if each.get() is MISSING), None)
        if root is None:
            root = Slot(source=lambda: None)
            roots += [root] * (len(roots) < _MOST_ALIASES)
        for slot in root.descendants():
            slot.last = MISSING
        return root

    def _known_owner(self, real: Any) -> Slot | None:
        born = self.newborn.get(id(real))
        if born is not None and born[1]() is real:
            return born[0]
        home = self._homes.get(id(real))
        return home if home is not None and home.root_lasts and home.get() is real else None

    def _home(self, real: Any, slot: Slot) -> Slot:
        home = self._homes.get(id(real))
        if home is slot or (home is not None and home.root_lasts and home.get() is real):
            return home
        if home is not None and home not in self._abandoned and any(each.is_counter for each in home.descendants()):
            self._abandoned.add(home)  # once: after that, it is another object that has been given the id
            self.machine.forget(set(home.descendants()))
        self._homes[id(real)], slot.occupant = slot, id(real)
        return slot

    def write(self, owner: Slot, field: Field, value: Value) -> None:
        real = value.real
        if real is not UNKNOWN and not is_scalar(real):
            value = value.with_real(_Gone(identity_of(real)))
        self.written.setdefault(owner, {})[field] = value
        self.dependences += owner.lasts or value.term is not None
        slot = owner.children.get(field)
        if slot is not None and slot.occupant and slot.occupant != identity_of(real):
            self.vacate(slot)

    def vacate(self, slot: Slot) -> None:
        """The slot's object has left it, and another may be given that id."""
        if self._homes.get(slot.occupant) is slot:
            del self._homes[slot.occupant]
        slot.occupant = 0

    def count_on(self, owner: Slot, field: Field) -> None:
        """Take a field for a counter before it has been seen to change, which saves an iteration."""
        if owner.lasts and field not in self.written.get(owner, ()):
            self._move(owner.child(field))

    def note_increment(self, tensor: Value, amount: Value) -> None:
        """Note an addition in place, which makes a counter of a tensor that holds one number."""
        outline = tensor.real
        is_single = type(outline) is TensorOutline and outline.shape is not UNKNOWN and outline.shape.numel() == 1
        if is_single and type(amount.real) is int and not amount.doubts and len(self._counting) < SMALL:
            self._counting[outline.identity] = frozenset([self.unreadable.in_tensor])

    def text(self, value: Value) -> str:
        """Python text for plain data."""
        fields = self.written.get(value.owner) if value.owner and not value.moves else None
        if fields and type(value.real) in (list, tuple) and len(value.real) <= SMALL:
            items = [self.item(value, index) for index in range(len(value.real))]
            return f"({''.join(self.text(each) + ', ' for each in items)})"
        return value.term if value.term and value.moves else literal(value.real)

    def item(self, container: Value, key: Any) -> Value:
        real = read_field(container.real, ("item", key))
        return self.read(self.owner_of(container), ("item", key), real, container.doubts)

    def moving_parts(self, value: Value, depth: int = 2) -> list[Value]:
        """The value if it follows a counter, or else those of its items that do."""
        if value.moves:
            return [value]
        fields = self.written.get(value.owner) if value.owner and depth else None
        items = [each for field, each in fields.items() if field[0] == "item"] if fields else []
        return [part for each in items for part in self.moving_parts(each, depth - 1)]

    def _move(self, slot: Slot) -> None:
        if not slot.moves:
            slot.moves = True
            self.segment.learned.append(slot)
            self.machine.forget_constant(slot)
            self.segment.is_spoilt |= slot in self.segment.fixed and slot.first_seen_in != self.segments

    def _lose(self, slot: Slot, doubts: Doubts) -> None:
        """Give up following a slot, since it changes in a way that has no formula."""
        self._move(slot)
        slot.doubts |= doubts
        if slot.has_formula:
            slot.has_formula = False
            self.segment.learned += [slot] * (slot not in self.segment.learned)

    def end_segment(self) -> Segment:
        """Turn what was written into the segment's updates, and begin the next."""
        segment, running = self.segment, [scope.slot for scope in self.scopes.values()]
        born = [slot for slot in running if not slot.lasts]
        for slot in born:
            slot.lasts = True
        adoptions: list[tuple[Slot, Value]] = []
        for owner, fields in list(self.written.items()):
            for field, value in fields.items() if owner.lasts and not owner.is_gone else ():
                self._update(owner.child(field), value, adoptions)
        for _ in range(_ADOPTED_DEPTH):
            waiting, adoptions = adoptions, []
            for slot, value in waiting:
                self._adopt(slot, value, adoptions)
        lost = {slot for slot in segment.learned if not slot.has_formula}
        if lost:
            segment.is_spoilt |= segment.builds_on(lost)
            self.machine.forget_formulas(lost)
        if len(self._homes) > _MOST_HOMES:
            for key in [key for key, home in list(self._homes.items()) if id(home.get()) != key]:
                self._homes.pop(key, None)
        self.segment, self.segments = Segment(), self.segments + 1
        self._begin()
        return segment

    def check_constants(self, earlier: Segment, segment: Segment) -> None:
        """A counter to which two visits of one path give different constants has no formula after all."""
        pairs = ((slot, term, earlier.updates.get(slot, term)) for slot, term in segment.updates.items())
        lost = {slot for slot, now, then in pairs if now != then and slot.is_counter and _NUMBERS.fullmatch(now + then)}
        for slot in lost:
            slot.has_formula, slot.doubts = False, slot.doubts | {self.unreadable}
        segment.is_spoilt |= segment.builds_on(lost)
        self.machine.forget_formulas(lost)

    def _update(self, slot: Slot, value: Value, adoptions: list[tuple[Slot, Value]]) -> None:
        token = OBJECT if type(value.real) is _Gone else value.real
        if token is UNKNOWN:
            slot.last = MISSING
            return
        if token is not OBJECT and value.term is None and any(doubt.spoils_formula for doubt in value.doubts):
            self._lose(slot, value.doubts)
        elif value.term is not None or (slot.last is not MISSING and not are_same(slot.last, token)):
            self._move(slot)
        slot.last = token
        slot.doubts = value.doubts if token is OBJECT and slot.has_formula else slot.doubts | value.doubts
        is_copy = value.term is not None and value.term[1:].isdigit()
        self.segment.updates[slot] = value.term if value.term and (is_copy or token is not OBJECT) else literal(token)
        if token is OBJECT and (value.owner is None or not value.owner.lasts):
            adoptions.append((slot, value))
        elif token is OBJECT and value.owner and value.owner not in slot.aliases and len(slot.aliases) < _MOST_ALIASES:
            self.machine.forget({slot} if slot.aliases else set())
            slot.aliases.add(value.owner)

    def _adopt(self, slot: Slot, value: Value, adoptions: list[tuple[Slot, Value]]) -> None:
        """Make a slot the home of a new object, whose fields take the place of the last one's."""
        fields = self.written.pop(value.owner, {}) if value.owner else {}
        if not fields and not slot.children:
            return
        real = slot.get()
        if id(real) != identity_of(value.real):
            return
        home = self._homes.get(id(real))
        if home is not None and home.get() is real and (home is not slot or not fields):
            return
        self._homes[id(real)], slot.occupant = slot, id(real)
        for field, child in list(slot.children.items()):
            now = read_field(real, field)
            if field in fields or now is MISSING:
                continue
            if not is_scalar(now):
                born = self.newborn.get(id(now))
                fields[field] = Value(
                    _Gone(id(now)), None, value.doubts, born[0] if born and born[1]() is now else None
                )
            elif child not in self.segment.updates or not are_same(child.last, now):  # or else it is a copy
                fields[field] = self.unexplained(now, child, CERTAIN if field == LENGTH else value.doubts)
        for field, each in fields.items():
            self._update(slot.child(field), each, adoptions)
        if value.owner in self.segment.appended:
            self.segment.appended[slot] = self.segment.appended.pop(value.owner)

    def guard(self, site: Hashable, term: str, outcome: bool) -> None:
        """Note a test on the counters, whose outcome chose what runs next."""
        if term not in self.segment.guards:
            self.segment.guards[term] = outcome
            self.segment.turns.append((site, outcome))

    def pin(self, site: Hashable, value: Value) -> None:
        """Note that what runs next holds for this one value alone."""
        if value.moves and is_plain(value.real):
            self.guard((site, literal(value.real)), f"({value.term} == {literal(value.real)})", True)
