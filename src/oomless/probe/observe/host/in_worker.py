"""Runs inside a DataLoader's workers: what the first of them copies and keeps per batch, and what cannot be sent."""

from __future__ import annotations

import os
from typing import Any

from torch.utils.data import get_worker_info

from ...channel import emit
from ...events.host import HandOverFailed, WorkerTrend
from ...guard import guarded
from ...hooks import signals
from ...inspect.trend import steady_rate
from .. import Options
from . import process_memory
from .leak_owner import ContainerCounts

_FIRST_LOOK, _SURE = 3, 9  # batches
_NOTABLE_BYTES = 32 << 20  # that a worker must have kept, unless the record is detailed
_NOISE_BYTES, _UNEXPLAINED_BYTES = 1024, 16 << 10  # per batch; less than the second counts only if its owner is found


class _Worker:
    def __init__(self) -> None:
        self.batches = self.failures = 0
        self.undecided = True
        self.readings: list[tuple[int, int, int]] = []  # batches, heap, pages still shared with the parent
        self.containers: ContainerCounts | None = None


_worker = _Worker()
_detailed = False


def install(options: Options) -> None:
    global _detailed
    _detailed = options.detailed
    signals.batch_loading.connect(_before_batch)
    signals.batch_loaded.connect(_after_batch)
    signals.hand_over_failed.connect(_record_failure)
    os.register_at_fork(after_in_child=_forget)


def _before_batch(dataset: Any, _first_index: Any) -> None:
    info = get_worker_info()
    if info is not None:
        if not _worker.batches:
            signals.worker_measured.send(0, True)
        _look(info.id, dataset)


def _after_batch(error: type | None) -> None:
    if get_worker_info() is None:
        return
    if error is StopIteration:
        signals.worker_measured.send(None, False)
    elif error is None:
        _worker.batches += 1
        signals.worker_measured.send(_worker.batches, _worker.undecided)


@guarded
def _look(number: int, dataset: Any) -> None:
    """Measure the worker before a batch, when nothing of the last is left. The first has warmed the worker up."""
    worker, done = _worker, _worker.batches
    if number:
        worker.undecided = False
    elif done and (done <= _SURE or done & (done - 1) == 0):
        shared = process_memory.kernel_figure("smaps_rollup", b"Shared_Dirty") if _detailed else 0
        worker.readings.append((done, process_memory.heap_bytes(), shared))
        if done >= _FIRST_LOOK:
            _judge(worker, dataset)


def _judge(worker: _Worker, dataset: Any) -> None:
    batches, heap, shared = zip(*worker.readings)
    kept = steady_rate(batches, heap)
    kept = kept if kept > _NOISE_BYTES else 0
    notable = kept and (_detailed or kept * worker.batches > _NOTABLE_BYTES)
    owner = worker.containers.find_owner(worker.batches, dataset) if notable and worker.containers else None
    if notable and worker.containers is None:
        worker.containers = ContainerCounts(worker.batches, dataset, with_variables=False)
    needed = _SURE if kept > _UNEXPLAINED_BYTES else _FIRST_LOOK + 1  # the second look finds the owner
    worker.undecided = bool(kept) and owner is None and worker.batches < needed
    counted = int(kept) if owner is not None or kept > _UNEXPLAINED_BYTES else 0
    if _detailed or notable:
        # Warming up copies pages too, so the slower of the first steps is the better guide.
        copied = max(min(shared[0] - shared[1], shared[1] - shared[2]), 0)
        emit(WorkerTrend(worker.batches, copied, counted, owner, sure=not worker.undecided))


def _record_failure(error: Exception) -> None:
    if get_worker_info() is not None and not _worker.failures and not isinstance(error, ConnectionError):
        _worker.failures += 1
        emit(HandOverFailed(type(error).__name__, str(error)[:1000]))


def _forget() -> None:
    global _worker
    _worker = _Worker()
