"""Counts the backward passes in an update, and keeps a loop from being shortened until that is known."""

from __future__ import annotations

import weakref
from typing import Any, Callable

from ..channel import emit
from ..events.batches import BatchTrained, UpdateCounted
from ..hooks import signals, targets
from ..hooks.epochs import LoaderEpoch, LoaderInfo
from ..observe import phases
from ..settings import Settings

_COUNTED = 2  # updates after the first, which may be short
_MOST_AWAITED = 16  # backward passes in an update; `oomless fit` checks the argument with fewer


class _UpdateState:
    def __init__(self) -> None:
        self.norms: weakref.WeakSet[Any] = weakref.WeakSet()
        self.loader: LoaderInfo | None = None
        self.optimizer: int | None = None
        self.backwards = self.batches = 0  # since the last update
        self.updates_left = self.awaited_backwards = 0
        self.described = False


_state = _UpdateState()


def install(settings: Settings) -> None:
    plan = settings.plan or {}
    if plan.get("batch") is None:
        return
    accumulate = plan.get("accumulate") or 0
    _state.updates_left = _COUNTED if accumulate else 0
    _state.awaited_backwards = (_COUNTED + 2) * accumulate if accumulate <= _MOST_AWAITED else 0
    targets.BATCH_NORM_INIT.intercept(_build_norm)
    signals.batch_fetched.connect(_on_batch)
    signals.backward_done.connect(_on_backward)
    signals.step_done.connect(_on_step)


def are_awaited() -> bool:
    return _state.updates_left > 0 and phases.counts.backwards < _state.awaited_backwards


def stop_counting() -> None:
    """Count no more: once a loop is shortened, updates come at other times than in the real run."""
    _state.updates_left = 0


def _build_norm(original: Callable[..., None], norm: Any, *args: Any, **kwargs: Any) -> None:
    original(norm, *args, **kwargs)
    _state.norms.add(norm)


def _on_batch(current: LoaderEpoch, _batch: Any) -> None:
    _state.batches += current.loader is _state.loader


def _on_backward() -> None:
    _state.backwards += 1
    if not _state.described:
        latest = phases.latest_epoch()
        _state.described, _state.loader = True, latest.loader if latest else None
        batch_norm = any(norm.training for norm in _state.norms)
        emit(BatchTrained(latest.loader.number if latest else None, latest.shapes if latest else [], batch_norm))


def _on_step(optimizer: Any) -> None:
    if _state.optimizer not in (None, id(optimizer)):
        return
    if _state.optimizer is not None and _state.updates_left:
        _state.updates_left -= 1
        emit(UpdateCounted(_state.backwards, _state.batches))
    _state.optimizer, _state.backwards, _state.batches = id(optimizer), 0, 0
