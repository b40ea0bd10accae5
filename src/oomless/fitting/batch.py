"""Finds the largest batch that fits, in few rehearsals."""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..diagnose.gaps import gap
from ..diagnose.model import Gap
from ..errors import UserError
from ..probe.events.batches import BatchTrained
from ..probe.events.data import DataSearched
from ..record.plan import Plan
from . import arguments, peaks, select_fixes
from .search import PlanSearch
from .trial import Rehearser, Trial

LARGEST = 1 << 16
_FIRST = 8  # small enough to fit most jobs, and divisible among replicas
_PROBED_ACCUMULATION = 3  # short enough to be counted, and unlikely to be the script's own
_MOST_GROWTH = 16  # from one rehearsal to the next, since the batches are really loaded
_NEAR_ENOUGH = 1.02
_MOST_REHEARSALS = 12
_SAME_FOR_ANY_BATCH = ("setup", "resume", "optimizer", "save")


@dataclass(frozen=True)
class BatchRequest:
    accumulates: bool  # the command has {accumulate}
    total: int | None = None


@dataclass
class BatchResult:
    trial: Trial
    ignored: tuple[str, str] | None = None  # the argument, and the evidence in a sentence
    ranks: int = 1
    is_capped: bool = False  # something other than memory keeps the batch from being larger
    gaps: list[Gap] = dataclasses.field(default_factory=list)


class BatchSearch:
    def __init__(self, runner: Rehearser, search: PlanSearch, request: BatchRequest) -> None:
        self._runner, self._search, self._request = runner, search, request
        self._fixes = Plan()
        self._trials: list[Trial] = []
        self._sizes: Sequence[int] = range(1, LARGEST + 1)
        self._ranks, self._obeys = 1, False

    def find(self) -> BatchResult:
        total = self._request.total
        first = max(size for size in range(1, _FIRST + 1) if (total or _FIRST) % size == 0)
        probe = _PROBED_ACCUMULATION if total else 1
        trial = self._try(Plan(batch=max(first, 2), accumulate=probe if self._request.accumulates else None))
        if trial.is_blocked:
            return BatchResult(trial)
        self._learn_sizes(trial)
        while not (ignored := self._ignored()) and self._can_follow(trial) and (size := self._next_size()):
            trial = self._try(self._sized(size))
        if ignored:
            return BatchResult(self._trials[-1], ignored)
        return self._conclude(trial)

    def _try(self, sizes: Plan) -> Trial:
        trial = self._search.fixed(dataclasses.replace(self._fixes, batch=sizes.batch, accumulate=sizes.accumulate))
        self._fixes = self._search.allowed(trial.plan).without_sizes()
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

    def _can_follow(self, trial: Trial) -> bool:
        """Whether the search can go on after this trial.

        A script may insist that its batch divides among replicas or heads, as the first one did.
        """
        first = self._trials[0].batch
        if trial.is_blocked and trial.batch % first and (multiples := [n for n in self._sizes if n % first == 0]):
            self._search.notes.append(
                f"The job stopped at a batch of {trial.batch}, so only multiples of {first} count."
            )
            self._sizes = multiples
            return True
        return not trial.is_blocked

    def _is_candidate(self, trial: Trial) -> bool:
        batch = trial.batch
        is_offered = batch in self._sizes and trial.plan.accumulate == self._sized(batch).accumulate
        return is_offered and trial.gpu_bytes is None

    def _best(self) -> Trial | None:
        fitting = [trial for trial in self._trials if trial.has_room and self._is_candidate(trial)]
        return max(fitting, key=_batch, default=None)

    def _current(self) -> list[Trial]:
        return [trial for trial in self._trials if self._search.allowed(trial.plan).without_sizes() == self._fixes]

    def _next_size(self) -> int | None:
        if len(self._trials) >= _MOST_REHEARSALS:
            self._search.notes.append("The peaks follow no line, so the search ended early. A larger batch may fit.")
            return None
        size, best = self._between_bounds(), self._best()
        if size is None and best and best.batch < self._sizes[-1] and best.gpus:
            # The limit may be waste that never came to an error.
            fixes = self._search.allowed(select_fixes.with_gpu_fixes(self._fixes, best))
            if fixes != self._fixes:
                self._fixes = fixes
                return self._sizes[bisect.bisect_right(self._sizes, best.batch * 2) - 1]
        if size is None and len({trial.batch for trial in self._trials}) == 1:
            return self._trials[0].batch * 2  # only to check the argument
        return size

    def _between_bounds(self) -> int | None:
        """The next size to try, above the largest that fitted and below the smallest that did not."""
        best, current = self._best(), self._current()
        too_large = min((trial for trial in current if trial.lacks_room), key=_batch, default=None)
        low, high = best.batch if best else 0, too_large.batch if too_large else math.inf
        open_sizes = [size for size in self._sizes if low * _NEAR_ENOUGH < size < high]
        if not open_sizes:
            return None
        guess = peaks.largest_batch(current)
        if too_large and too_large.lacks_gpu and too_large.tight_phase in _SAME_FOR_ANY_BATCH and not best:
            return open_sizes[0]
        if guess is None:
            guess = high / 4 if too_large else max(low, _FIRST) * 4
        elif too_large and guess >= high:
            guess = self._corrected(too_large, guess, low)
        guess = min(guess, max(map(_batch, self._trials)) * _MOST_GROWTH)
        below = [size for size in open_sizes if size <= guess]
        if below:
            return below[-1]
        is_foreseen = best and len(peaks.measured(current)) > 1 and open_sizes[0] <= low * _MOST_GROWTH
        return None if is_foreseen else open_sizes[0]

    def _corrected(self, too_large: Trial, guess: float, low: int) -> float:
        """Correct a guess that did not fit.

        The line ran too flat, as it does where small batches peak elsewhere. An error hides the true peak.
        """
        is_measured = any(trial.batch == too_large.batch for trial in peaks.measured(self._current()))
        if not is_measured and too_large.lacks_gpu:
            measured = self._runner.measure(too_large.plan)
            self._trials.append(measured)
            guess = peaks.largest_batch(self._current()) or guess
        return guess if guess < too_large.batch else (low + too_large.batch) / 2

    def _conclude(self, last: Trial) -> BatchResult:
        best = self._best()
        # Where even the smallest batch that runs is too large, recomputing or offloading may still do.
        smallest = min((each.batch for each in self._trials if each.lacks_room and self._is_candidate(each)), default=0)
        if best is None and not smallest and last.is_blocked:
            return BatchResult(last)
        trial = self._search.pruned(best) if best else self._search.find(self._sized(smallest or self._sizes[0]))
        gaps = arguments.argument_gaps([*self._trials, trial], trial, self._request.total)
        if not self._obeys:
            gaps.append(gap("unchecked_batch"))
        if best and last.is_blocked:
            self._search.notes.append(f"A batch of {last.batch} was not rehearsed to its end: {last.report.headline}.")
        return BatchResult(trial, None, self._ranks, trial.batch == self._sizes[-1], gaps)


def _most_samples(trial: Trial, ranks: int) -> int:
    """The largest possible batch, which is a rank's share of the dataset."""
    trained, batch = trial.record.first(BatchTrained), arguments.batch_seen(trial)
    if trained is None or batch is None or batch.loader_size != batch.asked:
        return LARGEST
    counts = [each.samples for each in trial.record.of(DataSearched) if each.loader == trained.loader and each.samples]
    return max(min([LARGEST * ranks, *counts]) // ranks, 1)


def _batch(trial: Trial) -> int:
    return trial.batch
