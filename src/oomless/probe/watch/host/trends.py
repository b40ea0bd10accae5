"""Follows what each loop keeps on the host per iteration: heap, shared memory and descriptors."""

from __future__ import annotations

import collections
import os
import weakref
from typing import Any, Callable

from ... import sites
from ...channel import emit
from ...events.host import Keeper, LoopTrend
from ...settings import Settings
from .. import loaders, phases, signals
from .keepers import Census
from .series import Reading, Series, read

_REWRITTEN = 1.25  # a trend is recorded again when the loop has run this many times as long
_MOST_LOOPS = 50


class Loop:
    """The iterations that one loader feeds, over all its passes."""

    def __init__(self, loader: loaders.Loader | None, dataset: Any = None) -> None:
        self.loader, self.site = loader, sites.user_site()
        self.series = Series()
        self.ran = self.ran_in_pass = 0
        self.total = 0  # with those that a rehearsal left out
        self.length: int | None = None  # of a pass, where a rehearsal knows it
        self._dataset = _weakly(dataset)
        self._in_pass = self._per_pass = self._written_at = self._written_total = 0
        self._census: Census | None = None
        self._keeper: Keeper | None = None
        self._pass_start: Reading | None = None
        self._last_pass: tuple[Reading, Reading] | None = None
        self._outlives_pass: bool | None = None

    @property
    def trains(self) -> bool:
        return self.loader is None or self.loader.trains is not False

    def start_pass(self) -> None:
        if self._pass_start and self.series.readings[-1].iteration > self._pass_start.iteration:
            self._last_pass = self._pass_start, self.series.readings[-1]
        self._in_pass, self.ran_in_pass, self._pass_start = 0, 0, None

    def tick(self, real: bool) -> None:
        self.ran += 1
        self.ran_in_pass += 1
        self.add(1)
        series = self.series
        if self.ran_in_pass == 2 and self._last_pass and series.hinted and self._outlives_pass is None:
            self._outlives_pass = series.is_still_held(*self._last_pass, read(self.ran))
            self.write()
        if series.sample(self.ran, real):
            self._pass_start = self._pass_start or series.readings[-1]
            self._find_keeper()

    def add(self, iterations: int) -> None:
        self._in_pass += iterations
        self.total += iterations
        self._per_pass = max(self._per_pass, min(self._in_pass, self.length or self._in_pass))

    def write_if_longer(self) -> None:
        if self.total > self._written_total:
            self.write()

    def write(self) -> None:
        (heap, shm, descriptors), sure = self.series.rises()
        if self._keeper is None and self._census and any(rise.per_iteration for rise in (heap, shm, descriptors)):
            self._keeper = self._census.keeper(self.ran, self._dataset())
        self._written_at, self._written_total = self.ran, self.total
        emit(
            LoopTrend(
                self.loader.number if self.loader else 0, self.site, self.trains, self._per_pass, self.total,
                heap, shm, descriptors, self._outlives_pass, self._keeper, sure,
            )
        )  # fmt: skip

    def _find_keeper(self) -> None:
        if self.series.hinted and self._census is None:
            self._census = Census(self.ran, self._dataset(), with_variables=True)
        elif self.series.is_rising and self.ran >= self._written_at * _REWRITTEN:
            self.write()


def _weakly(value: Any) -> Any:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: None


class _Loops:
    def __init__(self) -> None:
        self.by_loader: dict[int, Loop] = {}
        self.recent: collections.deque[Loop] = collections.deque(maxlen=8)  # that each of the last iterations was of
        self.is_real: Callable[[loaders.Pass], bool] = lambda current: True  # its latest batch


loops = _Loops()


def install(settings: Settings) -> None:
    signals.pass_starting.connect(_on_pass)
    signals.batch_fetched.connect(_on_batch)
    signals.backward_done.connect(_on_backward)
    os.register_at_fork(after_in_child=loops.by_loader.clear)


def _on_pass(loader: loaders.Loader, data_loader: Any) -> None:
    if loader.number <= _MOST_LOOPS:
        if loader.number not in loops.by_loader:
            loops.by_loader[loader.number] = Loop(loader, data_loader.dataset)
        loops.by_loader[loader.number].start_pass()


def _on_backward() -> None:
    if phases.latest_pass() is None:
        if 0 not in loops.by_loader:
            loops.by_loader[0] = Loop(None)
        _tick(loops.by_loader[0], real=True)


def _on_batch(current: loaders.Pass, batch: Any) -> None:
    if current.loader.number in loops.by_loader:
        _tick(loops.by_loader[current.loader.number], loops.is_real(current))


def _tick(loop: Loop, real: bool) -> None:
    loops.recent.append(loop)
    loop.tick(real)
