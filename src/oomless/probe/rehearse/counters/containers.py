"""Evaluates the methods of lists, deques and dicts. A list's length is a counter."""

from __future__ import annotations

import ast
import collections
from typing import Any, Sequence

from .expressions import fixed_item
from .operations import apply, doubts_of, length, operate
from .scope import Scope, Store
from .slots import LENGTH
from .terms import Value, is_plain, is_scalar

_ADDING, _REMOVING = ("append", "appendleft", "insert"), ("pop", "popleft", "remove")
_READING = ("get", "items", "keys", "values", "index", "count", "copy")


def call_method(scope: Scope, node: Any, holder: Value, name: str, given: Sequence[Value]) -> Value:
    recording, real = scope.recording, holder.real
    if isinstance(real, (list, collections.deque)) and name in (*_ADDING, *_REMOVING, "extend", "clear"):
        added = length(recording, given[0]) if name == "extend" and given else Value(1 if name in _ADDING else -1)
        resize(scope, node, holder, None if name == "clear" else Value(added.real))
        recording.owner_of(holder).doubts |= doubts_of(
            recording, [Value(each.real, None, each.doubts) for each in given]
        )
        return Value(doubts=holder.doubts)
    if isinstance(real, dict) and name in ("get", "pop", "setdefault") and given and is_scalar(given[0].real):
        key, default = given[0], given[1] if len(given) > 1 else Value(None)
        if key.moves and name == "get" and not isinstance(key.real, str):
            if all(map(is_scalar, real.values())) and is_plain(real) and is_scalar(default.real):
                return apply(recording, dict.get, "{}.get({}, {})", holder, key, default)
            keys = Value(frozenset(real))
            found = apply(recording, lambda each, items: each in items, "({} in {})", key, keys)
            recording.guard(node, found.term or "True", key.real in real)
        if key.real in real or isinstance(key.real, str):
            recording.pin(node, key)
        return fixed_item(scope, holder, key.real) if key.real in real else default
    if name in _READING and is_plain(real):
        return apply(
            recording, lambda items, *rest: _read(items, name, rest), _template(name, len(given)), holder, *given
        )
    return Value(doubts=holder.doubts)


def _read(items: Any, name: str, arguments: Sequence[Any]) -> Any:
    result = getattr(items, name)(*arguments)
    return list(result) if name in ("items", "keys", "values") else result


def _template(name: str, count: int) -> str:
    call = f"{{}}.{name}({'{}, ' * count})"
    return f"list({call})" if name in ("items", "keys", "values") else call


def resize(scope: Scope, node: Any, holder: Value, added: Value | None) -> None:
    """Note that a list gains so many items, or with None that it is emptied."""
    recording, owner = scope.recording, scope.recording.owner_of(holder)
    if added is None:
        scope.stores.append(Store(owner, LENGTH, holder.real, Value(0), node))
        return
    recording.count_on(owner, LENGTH)
    earlier = [store.value for store in scope.stores if store.owner is owner and store.field == LENGTH]
    before = earlier[-1] if earlier else length(recording, holder)
    after = operate(recording, ast.Add, before, added)
    if (most := getattr(holder.real, "maxlen", None)) is not None:
        after = apply(recording, min, "min({}, {})", after, Value(most))
    scope.stores.append(Store(owner, LENGTH, holder.real, after, node, before))
