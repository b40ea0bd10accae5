"""Makes a short rehearsal show the host at its fullest, and counts the iterations that it leaves out."""

from __future__ import annotations

import contextlib
import os
import time
import weakref
from typing import Any

from .. import channel, pulse
from ..events.host import HELD, SAMPLED, WORKER_STATUS, QueuesFilled
from ..events.loops import LoopCut
from ..settings import Settings
from ..watch import beats, loaders, signals
from ..watch.host import in_worker, rates, trends
from . import holds, values

_ALL_BATCHES = 10**9
_START_SECONDS, _PREFETCH_SECONDS, _SAMPLE_SECONDS = 60.0, 4.0, 3.0
_LIKELY_PASSES, _LIKELY_STEPS = 30, 100_000
_MOST_LOADERS, _MOST_BATCHES = 12, 64
_MOST_WRITES = 200
_NOTABLE_BYTES = 4 << 20


def _path(name: str, pid: int) -> str:
    return os.path.join(channel.folder, name.format(pid=pid))


class _State:
    def __init__(self) -> None:
        self.iterators: weakref.WeakKeyDictionary[loaders.Pass, Any] = weakref.WeakKeyDictionary()
        self.status: channel.ChannelFile | None = None
        self.left_out: dict[tuple[str, int], tuple[int, int]] = {}  # by outer loop: iterations run, and left out
        self.writes = 0
        self.held = channel.ChannelFile(_path(HELD, os.getpid()))
        self.held_bytes = 0


_state = _State()


def install(settings: Settings) -> None:
    in_worker.batch_done.connect(_write_status)
    signals.pass_started.connect(_on_pass)
    signals.batch_fetched.connect(_on_batch)
    signals.stretch_closed.connect(_write_held)
    rates.not_the_jobs.append(values.held_bytes)
    os.register_at_fork(after_in_child=_forget)
    if not settings.full:
        from .batches.feed import is_replaying

        trends.loops.is_real = lambda current: not is_replaying(current)
        holds.add(_is_undecided)
        holds.loop_cut.connect(_on_cut)
        signals.backward_done.connect(_expect_steps)
        signals.exiting.connect(_write_trends)


def _write_held(*_: object) -> None:
    held = values.held_bytes()
    if abs(held - _state.held_bytes) > _NOTABLE_BYTES:
        _state.held_bytes = held
        _state.held.write(b"%20d" % held)


def _write_status(batches: int | None, undecided: bool) -> None:
    if (batches or 0) <= _MOST_BATCHES:
        _state.status = _state.status or channel.ChannelFile(_path(WORKER_STATUS, os.getpid()))
        _state.status.write(b"%10d %d" % (_ALL_BATCHES if batches is None else batches, undecided))


def _read_status(pid: int) -> tuple[int, bool]:
    """The batches that a worker has made, which is -1 until it is at work, and whether more would tell more."""
    with contextlib.suppress(OSError, ValueError), open(_path(WORKER_STATUS, pid), "rb") as file:
        batches, undecided = map(int, file.read().split())
        return batches, bool(undecided)
    return -1, True


def _on_pass(current: loaders.Pass, loader: Any, iterator: Any) -> None:
    loop = trends.loops.by_loader.get(current.loader)
    if loop is None or loop.passes > 1:
        return
    with contextlib.suppress(Exception):  # a stream has no length
        loop.length = len(loader)
    loop.series.expected = loop.length * _LIKELY_PASSES if loop.length else _LIKELY_STEPS
    if len(trends.loops.all) <= _MOST_LOADERS and getattr(iterator, "_workers", None):
        _state.iterators[current] = weakref.ref(iterator)


def _expect_steps() -> None:
    if trends.loops.without_loader:
        trends.loops.without_loader.series.expected = _LIKELY_STEPS


def _iterator_of(current: loaders.Pass | None) -> Any:
    return _state.iterators[current]() if current in _state.iterators and current else None


def _on_batch(current: loaders.Pass, batch: Any) -> None:
    """A real GPU keeps the workers waiting with full queues, at least at the start. Kernels that do nothing do not."""
    iterator = _iterator_of(current) if current.batches == 1 else None
    if iterator is None:
        return
    _wait_until_all_have_started()
    channel.emit(QueuesFilled(current.loader.number, _wait_for_workers(iterator)))
    answer, deadline = _path(SAMPLED, os.getpid()), time.monotonic() + _SAMPLE_SECONDS
    while not os.path.exists(answer) and time.monotonic() < deadline:
        time.sleep(0.01)
    with contextlib.suppress(OSError):
        os.unlink(answer)


def _wait_until_all_have_started() -> None:
    """Of every loader. Or the answer would hang on whether a worker or the first step gets to the card first."""
    deadline = time.monotonic() + _START_SECONDS
    for iterator in filter(None, [reference() for reference in _state.iterators.values()]):
        for worker in iterator._workers[: iterator._send_idx]:
            while _read_status(worker.pid)[0] < 0 and worker.is_alive() and time.monotonic() < deadline:
                beats.count(pulse.BEATS)
                time.sleep(0.01)


def _wait_for_workers(iterator: Any) -> int:
    """Returns the number of batches that were still missing. Spawned workers may take long to make their first."""
    start = changed = time.monotonic()
    asked, workers, started = iterator._send_idx, iterator._workers, 0
    shares = [len(range(number, asked, len(workers))) for number in range(len(workers))]
    while True:
        made = [max(_read_status(worker.pid)[0], 0) for worker in workers]
        missing, now = sum(max(share - count, 0) for share, count in zip(shares, made)), time.monotonic()
        if sum(map(bool, made)) > started:
            started, changed = sum(map(bool, made)), now
        beats.count(pulse.BEATS)
        if not missing or now - changed > _PREFETCH_SECONDS or now - start > _START_SECONDS:
            time.sleep(0.02)  # for the last batch to reach its queue
            return missing
        time.sleep(0.01)


def _is_undecided(current: loaders.Pass | None) -> bool:
    loop = trends.loops.by_loader.get(current.loader) if current else trends.loops.without_loader
    if loop is None or loop.passes > 1:
        return False
    iterator = _iterator_of(current)
    wanted_by_worker = bool(iterator and current and current.batches < _MOST_BATCHES * 2)
    return loop.series.undecided or (wanted_by_worker and _read_status(iterator._workers[0].pid)[1])


def _on_cut(cut: LoopCut, left_out: int) -> None:
    if cut.outer:
        _repeat_passes(cut, left_out)
    else:
        fed_by = set(list(trends.loops.recent)[-cut.ran :])
        for loop in fed_by:
            share = min(loop.ran_in_pass / max(cut.ran, 1), 1) if len(fed_by) > 1 else 1
            loop.add(int(left_out * share))
    _state.writes += 1
    if _state.writes <= _MOST_WRITES:
        _write_trends()


def _repeat_passes(cut: LoopCut, left_out: int) -> None:
    key = (cut.site.file, cut.site.line)
    ran, earlier = _state.left_out.get(key, (0, 0))
    earlier = earlier if cut.ran > ran else 0  # or it has been started anew
    _state.left_out[key] = (cut.ran, earlier + left_out)
    for loop in trends.loops.all:
        if loop.trains or loop.passes > 1:
            loop.total += loop.total * left_out // max(cut.ran + earlier, 1)


def _write_trends() -> None:
    for loop in trends.loops.all:
        loop.write_if_longer()


def _forget() -> None:
    global _state
    _state = _State()
