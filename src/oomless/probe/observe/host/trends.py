"""Follows what each loop keeps on the host per iteration: heap, shared memory and descriptors."""

from __future__ import annotations

import os
import weakref
from typing import Any

from ...channel import emit
from ...compat import dataloader, variables
from ...events.host import GrowthRate, LeakOwner, LoopTrend
from ...hooks import signals
from ...hooks.epochs import LoaderEpoch, LoaderInfo
from ...inspect import sites
from .. import Options, phases
from .leak_owner import ContainerCounts, hidden_owner
from .series import HostReading, Series

_REWRITTEN = 1.25  # a trend is recorded again when the loop has run this many times as long
_UNEXPLAINED_BYTES = 256 << 10  # per iteration; a slower rise is sure only if its owner is found
_MOST_LOOPS = 50


class LoopGrowth:
    """The iterations that one loader feeds over all its passes, or loaders that are built anew for each."""

    def __init__(self, number: int) -> None:
        self.number, self.site = number, sites.user_site()
        self.series = Series()
        self.epochs = self.ran = self.ran_in_epoch = 0
        self.trains = not number
        self.source = self.iterator = self._dataset = _weakly(None)
        self.total = 0  # with those that were skipped
        self.kept: tuple[LeakOwner, int] | None = None  # a list, and its bytes by the count of its items
        self.kept_per_pass = 0.0  # bytes, by the heap at the starts of its passes
        self.length: int | None = None  # of a pass, where it is known
        self._in_pass = self._per_pass = self._written_at = self._written_total = self._backwards = 0
        self._containers: ContainerCounts | None = None
        self._owner: LeakOwner | None = None
        self._hidden_owner: LeakOwner | None = None
        self._pass_start: HostReading | None = None
        self._last_pass: tuple[HostReading, HostReading] | None = None
        self._outlives_pass: bool | None = None

    @property
    def has_owner(self) -> bool:
        """Whether a container has been seen to grow with the loop."""
        return self._owner is not None

    def start_epoch(self, data_loader: Any) -> None:
        self.epochs += 1
        self.series.start_pass(is_first=self.epochs == 1)
        self.source, self._dataset = _weakly(data_loader), _weakly(data_loader.dataset)
        if self._pass_start and self.series.readings[-1].iteration > self._pass_start.iteration:
            self._last_pass = self._pass_start, self.series.readings[-1]
        self._in_pass, self.ran_in_epoch, self._pass_start = 0, 0, None

    def tick(self, real: bool) -> None:
        self.ran += 1
        self.ran_in_epoch += 1
        self.add(1)
        self.trains = self.trains or (self.ran_in_epoch > 1 and phases.counts.backwards > self._backwards)
        self._backwards, series = phases.counts.backwards, self.series
        if (
            self.ran_in_epoch == 2
            and self._last_pass
            and self._containers
            and self._outlives_pass is None
            and series.has_risen
        ):
            kept = self._containers.still_keeps(self._dataset())
            now = series.read(self.ran, self.iterator())
            self._outlives_pass = series.is_still_held(*self._last_pass, now) if kept is None else kept
            self.write()
        if series.sample(self.ran, real, self.iterator()):
            self._pass_start = self._pass_start or series.readings[-1]
            self._find_owner()

    def add(self, iterations: int, is_in_pass: bool = True) -> None:
        self._in_pass += iterations * is_in_pass
        self.total += iterations
        self._per_pass = max(self._per_pass, min(self._in_pass, self.length or self._in_pass))

    def write_if_longer(self) -> None:
        if self.total > self._written_total:
            self.write()

    def write(self) -> None:
        (heap, shm, descriptors), sure = self.series.rises()
        if self._owner is None and self._containers and any(rise.per_iteration for rise in (heap, shm, descriptors)):
            self._owner = self._containers.find_owner(self.ran, self._dataset(), heap.per_iteration)
        # Libraries fill caches of their own, for each new shape for instance, and those have bounds.
        sure = sure and (self._owner is not None or not 0 < heap.per_iteration < _UNEXPLAINED_BYTES)
        owner, outlives_pass = self._owner, self._outlives_pass
        if self.kept and not heap.per_iteration:  # it is added to too rarely for the readings to show
            heap, owner, outlives_pass = GrowthRate(self.kept[1] / self.total, 0), self.kept[0], True
        elif self.kept_per_pass and not heap.per_iteration:
            heap, outlives_pass, sure = GrowthRate(self.kept_per_pass / max(self._per_pass, 1), 0), True, False
        if owner is None and heap.per_iteration + shm.per_iteration > _UNEXPLAINED_BYTES:
            owner = self._hidden_owner = self._hidden_owner or hidden_owner(self.ran)
        self._written_at, self._written_total = self.ran, self.total
        emit(
            LoopTrend(
                self.number,
                self.site,
                self.trains,
                self._per_pass,
                self.total,
                heap,
                shm,
                descriptors,
                outlives_pass,
                owner,
                sure,
            )
        )

    def _find_owner(self) -> None:
        if self.series.hinted and self._containers is None:
            self._containers = ContainerCounts(self.ran, self._dataset(), with_variables=True)
        elif self.series.is_rising and self.ran >= self._written_at * _REWRITTEN:
            self.write()


def _weakly(value: Any) -> Any:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: None


class _Loops:
    def __init__(self) -> None:
        self.all: list[LoopGrowth] = []
        self.by_loader: weakref.WeakKeyDictionary[LoaderInfo, LoopGrowth] = weakref.WeakKeyDictionary()
        self.by_place: dict[tuple[tuple[str, int], ...], LoopGrowth] = {}
        self.without_loader: LoopGrowth | None = None


loops = _Loops()


NEEDS = (dataloader.FEATURE, variables.READING)


def install(options: Options) -> None:
    signals.epoch_starting.connect(_on_epoch)
    signals.epoch_started.connect(_on_iterator)
    signals.batch_fetched.connect(_on_batch)
    signals.backward_done.connect(_on_backward)
    os.register_at_fork(after_in_child=_forget)


def _forget() -> None:
    vars(loops).update(vars(_Loops()))


def _on_epoch(loader: LoaderInfo, data_loader: Any) -> None:
    loop = loops.by_loader.get(loader)
    if loop is None:
        place = tuple((frame.f_code.co_filename, frame.f_lineno) for frame in sites.frames())
        loop = loops.by_place.get(place)
        if loop is None or loop.source() is not None:
            if len(loops.all) >= _MOST_LOOPS:
                return
            loop = loops.by_place[place] = LoopGrowth(loader.number)
            loops.all.append(loop)
        loops.by_loader[loader] = loop
    loop.start_epoch(data_loader)


def _on_iterator(current: LoaderEpoch, data_loader: Any, iterator: Any) -> None:
    if current.loader in loops.by_loader:
        loops.by_loader[current.loader].iterator = _weakly(iterator)


def _on_backward() -> None:
    if phases.latest_epoch() is None:
        if loops.without_loader is None:
            loops.without_loader = LoopGrowth(0)
            loops.all.append(loops.without_loader)
        loops.without_loader.tick(real=True)


def _on_batch(current: LoaderEpoch, batch: Any) -> None:
    if current.loader in loops.by_loader:
        loops.by_loader[current.loader].tick(current.origin == "loaded")
