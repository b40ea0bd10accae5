"""Times the first batches that each process loads."""

from __future__ import annotations

import collections
import os
import sys
from typing import Any

import torch

from ...channel import emit
from ...events.timing import BatchLoaded
from ...hooks import loaders, signals, targets
from ...hooks.epochs import LoaderEpoch
from ...hooks.patch import Interceptor
from ...observe.host import trends
from ...settings import Settings
from . import clock

_TIMED = 16  # batches of a loader


class _TimedLoads:
    def __init__(self) -> None:
        self.loader: int | None = None
        self.timed: collections.Counter[int | None] = collections.Counter()
        self.start = 0.0


_state = _TimedLoads()


def install(settings: Settings) -> None:
    signals.batch_wanted.connect(_note_loader)
    signals.batch_loading.connect(_start)
    signals.batch_loaded.connect(_stop)
    for target in (targets.FETCH_BY_INDEX, targets.FETCH_FROM_STREAM):
        target.intercept(_untraced)
    os.register_at_fork(after_in_child=lambda: vars(_state).update(vars(_TimedLoads())))


def series_of(epoch: LoaderEpoch) -> int:
    """The number of its loader, or of the first of those that the job builds anew for each epoch."""
    loop = trends.loops.by_loader.get(epoch.loader)
    return loop.number if loop else epoch.loader.number


def _untraced(proceed: Interceptor, fetcher: Any, indices: Any) -> Any:
    """Nothing in a dataset is followed, and Python is slower while any trace function is set."""
    tracer = sys.gettrace()
    if tracer is None or not loaders.fetching.active:
        return proceed(fetcher, indices)
    sys.settrace(None)
    try:
        return proceed(fetcher, indices)
    finally:
        sys.settrace(tracer)


def _note_loader(epoch: LoaderEpoch) -> None:
    _state.loader = series_of(epoch)


def _start(_dataset: Any, _first_index: Any) -> None:
    is_wanted = _state.loader is not None or torch.utils.data.get_worker_info() is not None
    _state.start = clock.now() if is_wanted and _state.timed[_state.loader] < _TIMED else 0.0


def _stop(error: type | None) -> None:
    if _state.start and error is None:
        _state.timed[_state.loader] += 1
        emit(BatchLoaded(round(clock.now() - _state.start, 6), _state.loader, _state.timed[_state.loader] == 1))
    _state.start = 0.0
