"""Evaluates assignments. Each waits in its frame until the job has made it, and is then checked against the job's."""

from __future__ import annotations

import ast
import collections
import types
from typing import Any

import torch

from . import containers, sizes
from .attributes import MISSING, class_attribute
from .expressions import items_of
from .held import bytes_of_latest
from .libraries import is_scheduler
from .operations import length, length_of_slice, operate
from .scope import Call, Evaluation, Scope, Store, globals_slot
from .slots import LENGTH, read_field
from .terms import UNKNOWN, TensorOutline, Value, is_number, is_plain, is_scalar

# Their attributes are read by code that is not followed.
_OPAQUE_READERS = (torch.nn.Module, torch.utils.data.Dataset, torch.utils.data.Sampler, torch.utils.data.DataLoader)


def assign(scope: Scope, target: Any, value: Value, before: Value | None = None) -> Evaluation[None]:
    if isinstance(target, ast.Name):
        scope.stores.append(Store(*scope.place_of(target.id), value, target, before))
    elif isinstance(target, ast.Attribute):
        holder = yield from scope.evaluate(target.value)
        yield from store_attribute(scope, target, holder, target.attr, value, before)
    elif isinstance(target, ast.Subscript):
        yield from _store_item(scope, target, value, before)
    elif isinstance(target, ast.Starred):
        yield from assign(scope, target.value, value)
    else:
        items = items_of(scope, value)
        if (
            items is None
            or len(items) != len(target.elts)
            or any(isinstance(each, ast.Starred) for each in target.elts)
        ):
            lost = {scope.recording.unreadable} if scope.recording.moving_parts(value) else set()
            items = [Value(doubts=value.doubts | lost) for _ in target.elts]
        for element, item in zip(target.elts, items):
            yield from assign(scope, element, item)


def store_attribute(
    scope: Scope, node: Any, holder: Value, name: str, value: Value, before: Value | None = None
) -> Evaluation[None]:
    real, recording = holder.real, scope.recording
    if real is UNKNOWN or type(real) is TensorOutline or issubclass(type(real), _OPAQUE_READERS):
        if before is None or not isinstance(real, torch.nn.Module):  # a module's own counter is read by its own code
            sizes.note(scope, node, value if name != "training" else Value(), is_stored=True)
        if real is UNKNOWN or type(real) is TensorOutline:
            return
    elif scope.is_user and recording.is_sweeping and before is None and type(value.real) in (int, tuple):
        sizes.note(scope, node, Value(value.real, value.term), is_stored=True)  # a transform may read it
    setter = getattr(class_attribute(type(real), name), "fset", None)  # type: ignore[arg-type]
    if type(setter) is types.FunctionType:
        yield Call(setter.__code__, dict(zip(setter.__code__.co_varnames, [holder, value])), setter)
    elif type(real) is types.ModuleType:
        scope.stores.append(Store(globals_slot(recording, vars(real)), ("item", name), vars(real), value, node, before))
    elif name != "training":
        scope.stores.append(Store(recording.owner_of(holder), ("attribute", name), real, value, node, before))


def _store_item(scope: Scope, target: Any, value: Value, before: Value | None) -> Evaluation[None]:
    recording = scope.recording
    holder = yield from scope.evaluate(target.value)
    index = target.slice.value if type(target.slice).__name__ == "Index" else target.slice
    key = Value() if isinstance(index, ast.Slice) else (yield from scope.evaluate(index))
    if isinstance(holder.real, dict) and not is_plain(value.real) and scope.is_user:
        recording.dependences += recording.owner_of(holder).lasts
        recording.segment.filled[recording.owner_of(holder)] = bool(key.doubts) and not key.moves
    if not isinstance(holder.real, (dict, list)) or not is_scalar(key.real):
        return
    if isinstance(key.real, str):
        recording.pin(target, key)
    elif key.moves or key.doubts:
        is_reused = bool(key.doubts) or "%" in (key.term or "") or isinstance(holder.real, list)
        recording.may_be_bounded |= is_reused and not is_plain(value.real)
        return
    scope.stores.append(Store(recording.owner_of(holder), ("item", key.real), holder.real, value, target, before))


def delete(scope: Scope, target: Any) -> Evaluation[None]:
    if not isinstance(target, ast.Subscript):
        return
    holder = yield from scope.evaluate(target.value)
    if not isinstance(holder.real, (list, collections.deque)):
        return
    removed = Value(1)
    if isinstance(target.slice, ast.Slice):
        bounds = []
        for each in (target.slice.lower, target.slice.upper, target.slice.step):
            bounds.append((yield from scope.evaluate(each)) if each else Value(None))
        scope.recording.count_on(scope.recording.owner_of(holder), LENGTH)
        removed = length_of_slice(scope.recording, length(scope.recording, holder), bounds)
    containers.resize(scope, target, holder, operate(scope.recording, ast.USub, removed))


def commit(scope: Scope) -> None:
    """Record the assignments that the job has now made."""
    recording, stores, scope.stores = scope.recording, scope.stores, []
    last = {(store.owner, store.field): store for store in stores}
    for owner, field, holder, predicted, site, before in last.values():
        real = scope.variable_now(field[1]) if holder is scope else read_field(holder, field)
        if real is MISSING:
            continue
        if predicted.real is UNKNOWN and before is not None and before.moves and type(real) is type(before.real) is int:
            predicted = operate(recording, ast.Add, before, Value(real - before.real)).doubted(predicted.doubts)
        value = recording.settle(predicted, real, site)
        if holder is not scope and not value.term and type(real) in (float, list) and is_scheduler(scope.code):
            value = Value(real, None, frozenset([recording.unreadable]))  # a rate, which follows the steps
        recording.write(owner, field, value)
        if field == LENGTH and before is not None and is_number(before.real) and real:
            _note_growth(scope, site, owner, holder, value, real - before.real)


def _note_growth(scope: Scope, site: Any, owner: Any, items: Any, count: Value, added: int) -> None:
    """A list that keeps tensors on the GPU is visited at lengths that close in on the GPU's capacity."""
    if added <= 0:
        return
    size, appended = bytes_of_latest(items), scope.recording.segment.appended
    before, total = appended.get(owner, (0, 0))
    appended[owner] = before + added, total + size * added
    if size:
        sizes.note(scope, site, Value(count.real, count.term), size)
