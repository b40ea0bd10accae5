"""Cuts the job into stretches, counts them, and meters the operators of the first visits of each.

A stretch ends where a phase's interval does, and where a model is called again. It is known by its two ends.
"""

from __future__ import annotations

import collections
import os
import statistics
import threading
from typing import Any, Hashable, Mapping, NamedTuple

from ... import overhead
from ...channel import emit
from ...compat import flops
from ...compat.allocator import AllocatorUsage
from ...events.timing import Stretch, WorkCounted
from ...guard import guarded
from ...hooks import loaders, signals, targets
from ...hooks.epochs import LoaderEpoch, LoaderInfo
from ...hooks.patch import Interceptor
from ...inspect import sites
from ...observe import allocator, phases
from ...settings import Settings
from .. import budget
from ..values import dispatch
from . import clock, tally
from .loading import series_of
from .meter import Meter

_SAMPLES, _MOST_SAMPLES = 2, 5  # for one start. The first visit does things only once, so the second replaces it.
_MOST_PLACES, _REMEMBERED = 300, 32
_OUTSIZED = 3  # times the usual allocation, as when cuDNN tries its plans
# The most that a rehearsal spends on an operator, and on one that passes through Python. It is no time of the job's.
_OPERATOR_SECONDS, _SEEN_OPERATOR_SECONDS, _WORK_SECONDS = 4e-5, 1.5e-4, 2


class _StretchKey(NamedTuple):
    start: int
    end: int
    phase: str


class _Odometer(NamedTuple):
    allocated: int = 0  # bytes, ever
    backwards: int = 0
    own_seconds: float = 0.0


class _Visits:
    def __init__(self, ends_with_backward: bool) -> None:
        self.ends_with_backward = ends_with_backward
        self.count = 0
        self.allocated: collections.deque[int] = collections.deque(maxlen=_REMEMBERED)
        self.own_seconds = float("inf")
        self.sample: tuple[int, int] | None = None  # its number, and what it allocated

    def add(self, allocated: int, own_seconds: float, is_usual: bool) -> None:
        self.count += 1
        if self.count == 2:
            self.allocated.clear()
        if is_usual or not self.allocated:
            self.allocated.append(allocated)
        self.own_seconds = min(self.own_seconds, own_seconds)

    @property
    def usual_bytes(self) -> float:
        most = statistics.median_low(self.allocated) * _OUTSIZED
        return statistics.fmean(each for each in self.allocated if each <= most)

    @property
    def wants_a_sample(self) -> bool:
        return self.count > 1 and (self.sample is None or self.sample[1] > self.usual_bytes * _OUTSIZED)


class _Stretches:
    def __init__(self) -> None:
        self.thread: int | None = None  # that runs the model, once one has
        self.is_in_model = False
        self.called: set[int] = set()  # models, in the open stretch
        self.places: dict[Hashable, int] = {}
        self.models: set[int] = set()  # the places at which one is called
        self.start, self.before = 0, _Odometer()
        self.meter: Meter | None = None
        self.samples: collections.Counter[int] = collections.Counter()  # by start
        self.visits: dict[_StretchKey, _Visits] = {}
        self.latest: dict[int, _Visits] = {}  # by start
        self.loaders: dict[int, LoaderInfo] = {}
        self.loading_seconds = self.wanted_at = 0.0
        self.jumps = 0


_state = _Stretches()


def install(settings: Settings) -> None:
    if not flops.has_formulas():
        return
    targets.MODULE_CALL.intercept(_call)
    signals.interval_ended.connect(_on_interval)
    signals.batch_wanted.connect(_on_wanted)
    signals.batch_fetched.connect(_on_fetched)
    signals.epoch_started.connect(lambda epoch, *_: tally.add(("epoch", series_of(epoch))))
    signals.steps_skipped.connect(_on_jump)
    signals.exiting.connect(_write)
    os.register_at_fork(after_in_child=_forget)


def _call(proceed: Interceptor, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    state = _state
    if state.is_in_model or loaders.fetching.active or state.thread not in (None, threading.get_ident()):
        return proceed(module, *args, **kwargs)
    _on_model(module)
    state.is_in_model = True
    try:
        return proceed(module, *args, **kwargs)
    finally:
        state.is_in_model = False


@guarded
def _on_model(module: Any) -> None:
    is_due = _state.thread is None or id(module) in _state.called
    if is_due and any(True for _ in module.parameters()):  # a loss may be built anew for each call
        _cut(phases.current(), allocator.read(), id(module))
        _state.models.add(_state.start)
    _state.called.add(id(module))


def _on_interval(phase: str, usages: Mapping[int, AllocatorUsage]) -> None:
    has_begun = _state.thread is None and phases.counts.backwards
    if has_begun or _state.thread == threading.get_ident():
        _cut(phase, usages, None)


def _cut(phase: str, usages: Mapping[int, AllocatorUsage], model: int | None) -> None:
    state, now = _state, _read(usages)
    place = _place(model)
    if state.thread is not None:
        _end(_StretchKey(state.start, place, phase), now)
    state.thread, state.start = threading.get_ident(), place
    state.called.clear()
    taken, latest = state.samples[place], state.latest.get(place)
    wanted = taken < _SAMPLES or (taken < _MOST_SAMPLES and latest is not None and latest.wants_a_sample)
    had_meter, state.meter = state.meter, Meter() if wanted and usages else None
    if had_meter or state.meter:
        state.samples[place] += state.meter is not None
        dispatch.state.meter = state.meter
        dispatch.refresh()
    state.before = now


def _read(usages: Mapping[int, AllocatorUsage]) -> _Odometer:
    allowed = sum(usage.allocations for usage in usages.values()) * _OPERATOR_SECONDS
    allowed += dispatch.state.gpu_operations * _SEEN_OPERATOR_SECONDS + budget.tracing() * _WORK_SECONDS
    own = clock.now() - overhead.seconds - _state.loading_seconds - allowed
    return _Odometer(sum(usage.traffic for usage in usages.values()), phases.counts.backwards, own)


def _place(model: int | None) -> int:
    """The number of this point in the job. Past the most that are told apart, all are one."""
    key = model, *((id(frame.f_code), frame.f_lineno) for frame in sites.frames())
    places = _state.places
    return places.get(key) or (places.setdefault(key, len(places) + 1) if len(places) < _MOST_PLACES else 0)


def _end(key: _StretchKey, now: _Odometer) -> None:
    state, epoch = _state, phases.latest_epoch()
    allocated = now.allocated - state.before.allocated
    visits = state.visits.get(key) or state.visits.setdefault(key, _Visits(now.backwards > state.before.backwards))
    visits.add(allocated, now.own_seconds - state.before.own_seconds, is_usual=not epoch or epoch.origin != "largest")
    state.latest[key.start] = visits
    tally.add(key)
    tally.latest.stretch = key
    if state.meter is not None:
        visits.sample = sum(state.samples.values()), allocated
        emit(state.meter.finish(*visits.sample))


def _on_wanted(_epoch: LoaderEpoch) -> None:
    _state.wanted_at = clock.now() - overhead.seconds


def _on_fetched(epoch: LoaderEpoch, _batch: Any) -> None:
    _state.loaders.setdefault(series_of(epoch), epoch.loader)
    tally.add(("batch", series_of(epoch)))
    if _state.thread == threading.get_ident():
        _state.loading_seconds += clock.now() - overhead.seconds - _state.wanted_at


def _on_jump(_steps: int) -> None:
    """Write now and then, since the rehearsal may be ended without notice."""
    _state.jumps += 1
    if _state.jumps & (_state.jumps - 1) == 0:
        _write()


def _write() -> None:
    state = _state
    if not state.visits:
        return
    by_start = {key.start: visits.sample for key, visits in state.visits.items() if visits.sample}
    stretches = [
        Stretch(
            key.phase,
            tally.total[key],
            round(visits.usual_bytes),
            round(max(visits.own_seconds, 0), 6) if visits.count > 1 else 0,
            (visits.sample or by_start.get(key.start) or (None,))[0],
            key.end if visits.ends_with_backward else None,
            key.start if key.start in state.models else None,
        )
        for key, visits in state.visits.items()
    ]
    batches, epochs = ({number: tally.total[name, number] for number in state.loaders} for name in ("batch", "epoch"))
    emit(WorkCounted(stretches, batches, epochs, [number for number, each in state.loaders.items() if each.trains]))


def _forget() -> None:
    global _state
    _state, dispatch.state.meter = _Stretches(), None
    tally.total.clear()
