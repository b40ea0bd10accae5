"""Makes a short rehearsal show the host at its fullest, and counts the iterations that it leaves out."""

from __future__ import annotations

import collections
import contextlib
import os
import time
import weakref
from typing import Any, Callable

from .. import channel, heartbeat
from ..compat import dataloader
from ..compat.dataloader import batches_asked, workers_of
from ..events.host import HELD, SAMPLED, LeakOwner, QueuesFilled
from ..events.loops import LoopCut
from ..hooks import signals
from ..hooks.epochs import LoaderEpoch, LoaderInfo
from ..observe import heartbeat_writer
from ..observe.host import process_memory, trends
from ..settings import Settings
from . import budget, keep_running, values, worker_status
from .batches import prefetch
from .keep_running import LeftOut, Need
from .worker_status import status_of

_ALL_BATCHES = 10**9
_START_SECONDS, _PREFETCH_SECONDS, _SAMPLE_SECONDS = 60.0, 4.0, 3.0
_LIKELY_PASSES = 30
_MOST_LOADERS = 12
_MOST_WRITES = 200
_LITTLE_BYTES = 256 << 20
_COMPARED_PASSES, _NOISE_PER_PASS = 5, 256 << 10
_NOTABLE_BYTES, _NOTABLE_LIST_BYTES = 4 << 20, 32 << 20


def _path(name: str, pid: int) -> str:
    return os.path.join(channel.folder, name.format(pid=pid))


class _RehearsedHost:
    def __init__(self) -> None:
        self.iterators: weakref.WeakKeyDictionary[LoaderEpoch, Any] = weakref.WeakKeyDictionary()
        self.to_repeat: weakref.WeakKeyDictionary[LoaderEpoch, QueuesFilled] = weakref.WeakKeyDictionary()
        self.writes = 0
        self.pass_heaps: dict[trends.LoopGrowth, collections.deque[int]] = {}
        self.item_bytes: dict[str, int] = {}  # by list
        self.largest_list: tuple[LeakOwner, int] | None = None
        self.held = channel.ChannelFile(_path(HELD, os.getpid()))
        self.held_bytes = 0


_state = _RehearsedHost()


NEEDS = (dataloader.FEATURE,)


def install(settings: Settings) -> None:
    signals.worker_measured.connect(worker_status.write)
    signals.epoch_started.connect(_on_epoch)
    signals.batch_fetched.connect(_on_batch)
    signals.interval_ended.connect(_write_held)
    os.register_at_fork(after_in_child=_forget)
    if not settings.full:
        if settings.measures_host:
            keep_running.add(_need_of)
        keep_running.loop_cut.connect(_on_cut)
        keep_running.list_padded.connect(_on_padded)
        signals.backward_done.connect(_expect_steps)
        signals.exiting.connect(_write_trends)


def _write_held(*_: object) -> None:
    held = values.held_bytes()
    if abs(held - _state.held_bytes) > _NOTABLE_BYTES:
        _state.held_bytes = held
        _state.held.write(b"%20d" % held)


def _on_epoch(current: LoaderEpoch, loader: Any, iterator: Any) -> None:
    loop = trends.loops.by_loader.get(current.loader)
    if loop is not None and loop.epochs > 1 and loop.trains:
        _compare_passes(loop)
    if loop is None or loop.epochs > 1:
        return
    with contextlib.suppress(Exception):  # a stream has no length
        loop.length = len(loader)
    loop.series.expected = loop.length * _LIKELY_PASSES if loop.length else keep_running.LIKELY_ITERATIONS
    if len(trends.loops.all) <= _MOST_LOADERS and workers_of(iterator):
        _state.iterators[current] = weakref.ref(iterator)


def _compare_passes(loop: trends.LoopGrowth) -> None:
    """What a job keeps once an epoch does not show in the readings within one."""
    heaps = _state.pass_heaps.setdefault(loop, collections.deque(maxlen=_COMPARED_PASSES))
    heaps.append(process_memory.heap_bytes())
    rises = [after - before for before, after in zip(heaps, list(heaps)[1:])]
    loop.kept_per_pass = min(rises) if len(rises) > 2 and min(rises) > _NOISE_PER_PASS else 0


def _expect_steps() -> None:
    if trends.loops.without_loader:
        trends.loops.without_loader.series.expected = keep_running.LIKELY_ITERATIONS


def _iterator_of(current: LoaderEpoch | None) -> Any:
    return _state.iterators[current]() if current in _state.iterators and current else None


def _on_batch(current: LoaderEpoch, batch: Any) -> None:
    """Have the host sampled with full queues, as a real GPU would leave them. Kernels that do nothing do not."""
    iterator = _iterator_of(current) if current.batches == 1 and budget.settings.measures_host else None
    if iterator is None:
        return
    # Of every loader, or the answer would depend on whether a worker or the first step gets to the GPU first.
    _wait(lambda: not any(map(_has_unstarted_workers, _state.iterators.values())), _START_SECONDS)
    missing = _fill_queues(iterator) + _withheld(current, iterator)
    _state.to_repeat[current] = filled = QueuesFilled(current.loader.number, missing)
    _have_sampled(filled)


def _sample_again() -> None:
    """Have the host sampled before a cut ends the workers. The projection takes all their batches as sampled."""
    while _state.to_repeat:
        current, filled = _state.to_repeat.popitem()
        if _iterator_of(current) is not None:
            _have_sampled(filled)


def _have_sampled(filled: QueuesFilled) -> None:
    channel.emit(filled)
    answer = _path(SAMPLED, os.getpid())
    _wait(lambda: os.path.exists(answer), _SAMPLE_SECONDS)
    with contextlib.suppress(OSError):
        os.unlink(answer)


def _wait(is_done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        heartbeat_writer.count(heartbeat.BEATS)
        time.sleep(0.01)


def _has_unstarted_workers(reference: Callable[[], Any]) -> bool:
    iterator = reference()
    asked = workers_of(iterator)[: batches_asked(iterator)] if iterator is not None else []
    return any(status_of(worker.pid).batches < 0 and worker.is_alive() for worker in asked)


def _fill_queues(iterator: Any) -> int:
    """Let the workers prefetch, and return how many batches that they were asked for are still missing."""
    workers = workers_of(iterator)
    missing, started, changed = 0, 0, time.monotonic()

    def is_done() -> bool:
        """Whether the queues are full, or waiting is of no more use.

        The wait starts anew with each worker's first batch, which may take long.
        """
        nonlocal missing, started, changed
        made = [max(status_of(worker.pid).batches, 0) for worker in workers]
        missing = max(batches_asked(iterator) - sum(made), 0)
        if sum(map(bool, made)) > started:
            started, changed = sum(map(bool, made)), time.monotonic()
        are_all_seen = started == len(workers) and prefetch.withheld(iterator) > 0
        return not missing or are_all_seen or time.monotonic() - changed > _PREFETCH_SECONDS

    _wait(is_done, _START_SECONDS)
    time.sleep(0.02)  # for the last batch to reach its queue
    return missing


def _withheld(current: LoaderEpoch, iterator: Any) -> int:
    length = trends.loops.by_loader[current.loader].length
    return max(min(prefetch.withheld(iterator), (length or _ALL_BATCHES) - batches_asked(iterator)), 0)


def _need_of(current: LoaderEpoch | None) -> Need:
    loop = trends.loops.by_loader.get(current.loader) if current else trends.loops.without_loader
    if loop is None or loop.epochs > 1:
        return Need.NONE
    return max(_need_of_loop(loop, current), _need_of_workers(current))


def _need_of_workers(current: LoaderEpoch | None) -> Need:
    iterator = _iterator_of(current)
    is_measuring = bool(iterator is not None and current and current.batches < worker_status.MOST_BATCHES * 2)
    return Need.WANTED if is_measuring and status_of(workers_of(iterator)[0].pid).undecided else Need.NONE


def _need_of_loop(loop: trends.LoopGrowth, current: LoaderEpoch | None) -> Need:
    if _collects_little(loop, current.loader if current else None):
        return Need.NONE
    is_faint = loop.series.is_faint and not loop.has_owner
    if loop.series.on_trial and not is_faint:
        return Need.REQUIRED
    if is_faint:
        return Need.NONE if loop.series.is_rising or not loop.series.hinted else Need.STEPS
    return Need.WANTED if loop.series.undecided else Need.NONE


def _collects_little(loop: trends.LoopGrowth, loader: LoaderInfo | None) -> bool:
    """Whether what a validation or the whole training keeps, at the rate so far, is not worth more batches."""
    rates = loop.series.rates
    planned = keep_running.planned_batches.get(loader) if loader else None
    length = planned if loop.trains else loop.length
    return length is not None and loop.series.hinted and not any(rates[1:]) and rates[0] * length < _LITTLE_BYTES


def _on_padded(name: str, item_bytes: int, length: int) -> None:
    _state.item_bytes[name] = item_bytes or _state.item_bytes.get(name, 0)  # the last item may be padding
    size = _state.item_bytes[name] * length
    if size > max(_NOTABLE_LIST_BYTES, _state.largest_list[1] if _state.largest_list else 0):
        _state.largest_list = LeakOwner(name, None, False, False, None), size


def _on_cut(cut: LoopCut, left_out: LeftOut) -> None:
    if not cut.outer:
        _sample_again()
    for loader, count in left_out.items():
        loop = trends.loops.by_loader.get(loader) if loader else trends.loops.without_loader
        if loop is not None and count:
            loop.series.cut_short |= loop.series.on_trial and (budget.spent() >= 1 or _collects_little(loop, loader))
            if _state.largest_list and not any(each.kept and each is not loop for each in trends.loops.all):
                loop.kept = _state.largest_list
            loop.add(count, is_in_pass=not cut.outer)
    _state.writes += 1
    if _state.writes <= _MOST_WRITES:
        _write_trends()


def _write_trends() -> None:
    for loop in trends.loops.all:
        loop.write_if_longer()


def _forget() -> None:
    global _state
    _state = _RehearsedHost()
