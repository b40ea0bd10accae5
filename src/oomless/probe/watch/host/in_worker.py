"""Runs inside a DataLoader's workers: what the first of them copies and keeps per batch, and what cannot be sent."""

from __future__ import annotations

import multiprocessing.queues
import os
from typing import Any, Callable

from torch.utils.data import get_worker_info
from torch.utils.data._utils import fetch

from ...channel import emit
from ...events.host import HandOverFailed, WorkerTrend
from ...guard import guarded
from ...patch import around
from ...settings import Settings
from ...slopes import steady_rate
from ..signals import Signal
from . import rates
from .keepers import Census

_FIRST_LOOK, _SURE = 3, 9  # batches
_NOTABLE_BYTES = 32 << 20  # that a worker of a real job has kept
_NOISE_BYTES, _UNEXPLAINED_BYTES = 1024, 16 << 10  # per batch; less than the second counts only if its keeper is found

batch_done = Signal()  # batches so far, from 0, or None if there are no more; whether more would tell more


class _Worker:
    def __init__(self) -> None:
        self.batches = self.failures = 0
        self.undecided = True
        self.readings: list[tuple[int, int, int]] = []  # batches, heap, pages still shared with the parent
        self.census: Census | None = None


_worker = _Worker()
_rehearsing = False


def install(settings: Settings) -> None:
    global _rehearsing
    _rehearsing = settings.rehearsal
    around(fetch._MapDatasetFetcher, "fetch", _fetch)
    around(fetch._IterableDatasetFetcher, "fetch", _fetch)
    printing = multiprocessing.queues.Queue._on_queue_feeder_error  # type: ignore[attr-defined]

    def on_feeder_error(error: Exception, item: object) -> None:
        _record_failure(error)
        printing(error, item)

    multiprocessing.queues.Queue._on_queue_feeder_error = staticmethod(on_feeder_error)  # type: ignore[attr-defined]
    os.register_at_fork(after_in_child=_forget)


def _fetch(original: Callable[..., Any], fetcher: Any, *args: Any, **kwargs: Any) -> Any:
    info = get_worker_info()
    if info is None:
        return original(fetcher, *args, **kwargs)
    if not _worker.batches:
        batch_done.send(0, True)
    _look(info.id, fetcher.dataset)
    try:
        batch = original(fetcher, *args, **kwargs)
    except StopIteration:
        batch_done.send(None, False)
        raise
    _worker.batches += 1
    batch_done.send(_worker.batches, _worker.undecided)
    return batch


@guarded
def _look(number: int, dataset: Any) -> None:
    """Before a batch, when nothing of the last is left. The first has warmed the worker up."""
    worker, done = _worker, _worker.batches
    if number:
        worker.undecided = False
    elif done and (done <= _SURE or done & (done - 1) == 0):
        shared = rates.kernel_figure("smaps_rollup", b"Shared_Dirty") if _rehearsing else 0
        worker.readings.append((done, rates.heap_bytes(), shared))
        if done >= _FIRST_LOOK:
            _judge(worker, dataset)


def _judge(worker: _Worker, dataset: Any) -> None:
    batches, heap, shared = zip(*worker.readings)
    kept = steady_rate(batches, heap)
    kept = kept if kept > _NOISE_BYTES else 0
    notable = kept and (_rehearsing or kept * worker.batches > _NOTABLE_BYTES)
    keeper = worker.census.keeper(worker.batches, dataset) if notable and worker.census else None
    if notable and worker.census is None:
        worker.census = Census(worker.batches, dataset, with_variables=False)
    needed = _SURE if kept > _UNEXPLAINED_BYTES else _FIRST_LOOK + 1  # the second look finds the keeper
    worker.undecided = bool(kept) and keeper is None and worker.batches < needed
    is_sure = keeper is not None or (not worker.undecided and kept > _UNEXPLAINED_BYTES)
    if _rehearsing or notable:
        # Warming up copies pages too, so the slower of the first steps is the better guide.
        copied = max(min(shared[0] - shared[1], shared[1] - shared[2]), 0)
        emit(WorkerTrend(worker.batches, copied, int(kept) if is_sure else 0, keeper))


@guarded
def _record_failure(error: Exception) -> None:
    if get_worker_info() is not None and not _worker.failures and not isinstance(error, ConnectionError):
        _worker.failures += 1
        emit(HandOverFailed(type(error).__name__, str(error)[:1000]))


def _forget() -> None:
    global _worker
    _worker = _Worker()
