"""Finds the largest batch that fits, by drawing lines through the peaks of a few rehearsals."""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import UserError
from ..probe.events.batches import BatchTrained
from ..probe.events.gpu import OutOfMemory
from ..probe.events.loops import DataSearched
from ..record.plan import Plan
from . import arguments, cures
from .search import Search
from .trial import Rehearser, Trial, spare_bytes

LARGEST = 1 << 16
_FIRST = 8  # small enough to fit most jobs, and divisible among replicas
_PROBED_ACCUMULATION = 3  # short enough to be counted, and unlikely to be the script's own
_MOST_GROWTH = 16  # from one rehearsal to the next, since the batches are really loaded
_NEAR_ENOUGH = 1.02
_MOST_REHEARSALS = 12
_HOST_MARGIN = 0.07  # a little more than "ok" asks for, because the host's figures are noisy

Loads = dict[str, tuple[float, float]]  # for each resource and phase, what is used and what may be


@dataclass(frozen=True)
class Request:
    accumulates: bool  # the command has {accumulate}
    total: int | None = None


@dataclass
class Result:
    trial: Trial
    ignored: tuple[str, str] | None = None  # the argument, and the evidence in a sentence
    ranks: int = 1
    is_capped: bool = False  # something other than memory keeps the batch from being larger
    doubts: list[str] = dataclasses.field(default_factory=list)


class BatchSearch:
    def __init__(self, stage: Rehearser, search: Search, request: Request) -> None:
        self._stage, self._search, self._request = stage, search, request
        self._fixes = Plan()
        self._trials: list[Trial] = []
        self._sizes: Sequence[int] = range(1, LARGEST + 1)
        self._ranks, self._obeys = 1, False

    def find(self) -> Result:
        total = self._request.total
        first = max(size for size in range(1, _FIRST + 1) if (total or _FIRST) % size == 0)
        probe = _PROBED_ACCUMULATION if total else 1
        trial = self._try(Plan(batch=max(first, 2), accumulate=probe if self._request.accumulates else None))
        if _is_blocked(trial):
            return Result(trial)
        self._learn_sizes(trial)
        while not (ignored := self._ignored()) and not _is_blocked(trial) and (size := self._next_size()):
            trial = self._try(self._sized(size))
        if ignored:
            return Result(self._trials[-1], ignored)
        return self._conclude(trial)

    def _try(self, sizes: Plan) -> Trial:
        trial = self._search.cured(dataclasses.replace(self._fixes, batch=sizes.batch, accumulate=sizes.accumulate))
        self._fixes = _unsized(self._search.allowed(trial.plan))
        self._trials.append(trial)
        return trial

    def _sized(self, batch: int) -> Plan:
        total = self._request.total
        accumulate = max(total // (batch * self._ranks), 1) if total else 1
        return dataclasses.replace(
            self._fixes, batch=batch, accumulate=accumulate if self._request.accumulates else None
        )

    def _learn_sizes(self, trial: Trial) -> None:
        total, self._ranks = self._request.total, arguments.ranks_of(trial)
        if total is None:
            self._sizes = range(1, _most_samples(trial, self._ranks) + 1)
            return
        each, rest = divmod(total, self._ranks)
        if rest:
            raise UserError(
                f"A total batch of {total} cannot be divided among the job's {self._ranks} ranks.",
                f"Give --total-batch a multiple of {self._ranks}.",
            )
        divisors = [size for size in range(1, min(each, LARGEST) + 1) if each % size == 0]
        self._sizes = divisors if self._request.accumulates else [each]

    def _ignored(self) -> tuple[str, str] | None:
        obeys = self._obeys or arguments.obeys_batch(self._trials)
        self._obeys = bool(obeys)
        if obeys is False:
            return "batch", arguments.batch_is_ignored(self._trials)
        evidence = arguments.accumulate_is_ignored(self._trials)
        return ("accumulate", evidence) if evidence else None

    def _is_candidate(self, trial: Trial) -> bool:
        batch = trial.plan.batch or 0
        is_offered = batch in self._sizes and trial.plan.accumulate == self._sized(batch).accumulate
        return is_offered and trial.card_bytes is None

    def _best(self) -> Trial | None:
        fitting = [trial for trial in self._trials if trial.has_room and self._is_candidate(trial)]
        return max(fitting, key=_batch, default=None)

    def _current(self) -> list[Trial]:
        return [trial for trial in self._trials if _unsized(self._search.allowed(trial.plan)) == self._fixes]

    def _next_size(self) -> int | None:
        if len(self._trials) >= _MOST_REHEARSALS:
            return None
        size, best = self._between_bounds(), self._best()
        if size is None and best and _batch(best) < self._sizes[-1] and best.gpus:
            # The limit may be waste that never came to an error.
            fixes = self._search.allowed(cures.with_gpu_cures(self._fixes, best))
            if fixes != self._fixes:
                self._fixes = fixes
                return self._sizes[bisect.bisect_right(self._sizes, _batch(best) * 2) - 1]
        if size is None and len({_batch(trial) for trial in self._trials}) == 1:
            return _batch(self._trials[0]) * 2  # only to check the argument
        return size

    def _between_bounds(self) -> int | None:
        """The next size to try, above the largest that fitted and below the smallest that did not."""
        best, current = self._best(), self._current()
        too_large = min((trial for trial in current if trial.lacks_room), key=_batch, default=None)
        low, high = _batch(best) if best else 0, _batch(too_large) if too_large else math.inf
        open_sizes = [size for size in self._sizes if low * _NEAR_ENOUGH < size < high]
        if not open_sizes:
            return None
        guess = estimate(current)
        if guess is None:
            guess = high / 4 if too_large else max(low, _FIRST) * 4
        elif too_large and guess >= high:
            guess = self._corrected(too_large, guess, low)
        guess = min(guess, max(map(_batch, self._trials)) * _MOST_GROWTH)
        below = [size for size in open_sizes if size <= guess]
        if below:
            return below[-1]
        return (
            None
            if best and len(_measured(current)) > 1 and guess < open_sizes[0] <= low * _MOST_GROWTH
            else open_sizes[0]
        )

    def _corrected(self, too_large: Trial, guess: float, low: int) -> float:
        """The line ran too flat, as it does where small batches peak elsewhere. An error hides the true peak."""
        is_measured = any(_batch(trial) == _batch(too_large) for trial in _measured(self._current()))
        if not is_measured and too_large.lacks_gpu:
            measured = self._stage.measure(too_large.plan)
            self._trials.append(measured)
            guess = estimate(self._current()) or guess
        return guess if guess < _batch(too_large) else (low + _batch(too_large)) / 2

    def _conclude(self, last: Trial) -> Result:
        best = self._best()
        if best is None and _is_blocked(last):
            return Result(last)
        trial = self._search.pruned(best) if best else self._search.find(self._sized(self._sizes[0]))
        doubts = arguments.doubts([*self._trials, trial], trial, self._request.total)
        if not self._obeys:
            doubts.append("Nothing showed whether {batch} changes the batch: neither a loader nor memory on a card.")
        if best and _is_blocked(last):
            self._search.notes.append(
                f"A batch of {_batch(last)} was not rehearsed to its end: {last.report.headline}."
            )
        return Result(trial, None, self._ranks, _batch(trial) == self._sizes[-1], doubts)


def estimate(trials: list[Trial]) -> float | None:
    """The batch at which the first resource runs out. None without two trials to draw a line through."""
    measured = _measured(trials)
    limits = next((_loads(trial) for trial in reversed(measured) if trial.card_bytes is None), None)
    if len(measured) < 2 or limits is None:
        return None
    over = [place for place, trial in enumerate(measured) if _exceeds(_loads(trial), limits)]
    upper = max(over[0], 1) if over else len(measured) - 1
    small, large = measured[upper - 1], measured[upper]
    before, crossings = _loads(small), [math.inf]
    for key, (used, _) in _loads(large).items():
        if key in before and key in limits and used > before[key][0]:
            slope = (used - before[key][0]) / (_batch(large) - _batch(small))
            crossing = _batch(large) + (limits[key][1] - used) / slope
            # Noise must not make the host seem to be the limit, so it is believed only once it is half full.
            crossings.append(
                crossing if key.startswith("gpu") or used * 2 > limits[key][1] else max(crossing, 2 * _batch(large))
            )
    return min(crossings)


def _exceeds(loads: Loads, limits: Loads) -> bool:
    return any(used > limits[key][1] for key, (used, _) in loads.items() if key in limits)


def _measured(trials: list[Trial]) -> list[Trial]:
    """Those whose peaks no error cut off, one for each batch, from the smallest."""
    whole = [
        trial for trial in trials if not trial.of(OutOfMemory) and not _is_blocked(trial) and trial.of(BatchTrained)
    ]
    return sorted({_batch(trial): trial for trial in whole}.values(), key=_batch)


def _loads(trial: Trial) -> Loads:
    loads: Loads = {}
    for gpu in trial.gpus:
        peak = (gpu.capacity_bytes or 0) - (gpu.overhead_bytes or 0) - (gpu.headroom_bytes or 0)
        peaks = {"peak": peak, **{phase: min(size, peak) for phase, size in gpu.phases.items()}}
        loads.update({f"gpu {gpu.index} {name}": (size, peak + spare_bytes(gpu)) for name, size in peaks.items()})
    for host in trial.hosts[:1]:
        for name, demand in (("ram", host.ram), ("shm", host.shm)):
            loads[name] = (demand.projected, (demand.limit or math.inf) * (1 - _HOST_MARGIN))
    return loads


def _most_samples(trial: Trial, ranks: int) -> int:
    """A batch cannot outgrow a rank's share of the dataset."""
    trained, batch = trial.record.first(BatchTrained), arguments.batch_seen(trial)
    if trained is None or batch is None or batch.loader_size != batch.asked:
        return LARGEST
    counts = [each.samples for each in trial.record.of(DataSearched) if each.loader == trained.loader and each.samples]
    return max(min([LARGEST * ranks, *counts]) // ranks, 1)


def _is_blocked(trial: Trial) -> bool:
    """It failed for a reason that is not room."""
    return trial.report.failure is not None and not trial.lacks_room


def _batch(trial: Trial) -> int:
    return trial.plan.batch or 0


def _unsized(plan: Plan) -> Plan:
    return dataclasses.replace(plan, batch=None, accumulate=None)
