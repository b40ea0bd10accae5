"""Switches the allocator's memory history on, but only while the line behind each block is likely to be asked for.

It costs several milliseconds a step. So it is on through set-up and the first steps, for a loader's first batches, for
a batch larger than those before, while memory rises, and after an error.
"""

from __future__ import annotations

import os
import pickle
from typing import Any, Callable

import torch

from ... import channel
from ...compat.allocator import is_native, record_history, snapshot
from ...events.census import SnapshotWritten
from ...hooks import loaders, signals, targets
from ...hooks.epochs import LoaderEpoch
from .. import Options, allocator

_ITERATIONS = 3
_LARGER = 1.1
_EXPORTED_EVENTS = 200_000


class _RecordingState:
    def __init__(self) -> None:
        self.record: Callable[..., None] | None = None  # None where torch is too old, or the job records for itself
        self.on = self.exports = self.traces = False
        self.left = _ITERATIONS
        self.largest: dict[int, int] = {}  # batch, by loader


_state = _RecordingState()


def install(options: Options) -> None:
    if record_history is None:
        return
    _state.record, _state.exports = record_history, options.export_snapshot
    targets.RECORD_MEMORY_HISTORY.intercept(_hand_over)
    signals.cuda_started.connect(_start)
    signals.backward_done.connect(_count)
    signals.batch_fetched.connect(_on_batch)
    signals.checkpoint_loading.connect(lambda: None if loaders.fetching.active else want())
    signals.out_of_memory.connect(lambda _: want())
    if options.export_snapshot:
        signals.out_of_memory.connect(lambda _: _export())
        signals.exiting.connect(_export)
    os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]


def want() -> None:
    """Record for the next few iterations."""
    _state.left = _ITERATIONS
    if torch.cuda.is_initialized():
        _switch(True)


def start_trace(most_events: int) -> bool:
    """Also record each allocation and free, without its stack. False where the history is not ours to set."""
    _switch(True)
    if _state.record and _state.on:
        _state.traces = True
        _state.record("all", context="state", stacks="python", max_entries=most_events)
    return _state.traces


def end_trace(device: int) -> list[dict[str, Any]]:
    events = snapshot()["device_traces"][device] if _state.record and _state.traces else []
    _state.traces = _state.on = False
    _switch(True)
    return events


def _start() -> None:
    if _state.record and _state.exports:
        _state.record("all", stacks="python", max_entries=_EXPORTED_EVENTS)
        _state.record = None
    _switch(True)


def _switch(on: bool) -> None:
    if _state.record and on != _state.on and is_native():
        _state.on = on
        _state.record("state" if on else None, context="state" if on else None, stacks="python")


def _count() -> None:
    _state.left -= 1
    if _state.left < 0 and not _state.traces:
        _switch(False)


def _on_batch(current: LoaderEpoch, _batch: Any) -> None:
    number = current.loader.number
    if current.bytes > _state.largest.get(number, -1) * _LARGER:
        _state.largest[number] = current.bytes
        want()
    elif not current.loader.trains:
        _count()


def _hand_over(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    _switch(False)
    _state.record = None
    original(*args, **kwargs)


def _export() -> None:
    """Write the snapshot, once: at the first error, or else at the end."""
    if _state.exports and allocator.devices():
        _state.exports = False
        path = os.path.join(channel.folder, f"snapshot-{os.getpid()}.pickle")
        with open(path, "wb") as file:
            pickle.dump(snapshot(), file)
        channel.emit(SnapshotWritten(path))
