"""A loop of the job, and one pass of it."""

from __future__ import annotations

import collections
import math
import operator
import time
from types import FrameType
from typing import TYPE_CHECKING, Hashable, Mapping, NamedTuple

from ... import overhead
from ...compat.allocator import AllocatorUsage
from ...events.base import Frame
from ...hooks.epochs import LoaderInfo
from ...inspect import sites
from ...observe import phases
from .. import budget
from ..batches.replayer import BatchReplayer, served
from ..counters.paths import Path
from ..counters.unreadable import Unreadable
from ..timing import tally
from .growth import GrowthLedger
from .history import IterationHistory, IterationStats
from .policy import Reason

if TYPE_CHECKING:
    from .nest import Nest


_MOST_UNSEEN = 4  # times its nominal work, beyond which an iteration is taken to compute on the host


class _ModuleCalls:
    """Counts calls of modules. A loop that makes none, as an optimizer's, allocates for other things each time."""

    count = 0


module_calls = _ModuleCalls()


class Totals(NamedTuple):
    """What the job has done up to one moment."""

    work: float
    seconds: float
    steps: int
    skipped_steps: int
    backwards: int
    batches: int
    module_calls: int

    @classmethod
    def now(cls) -> Totals:
        counts = phases.counts
        return cls(
            budget.work(),
            time.monotonic() - overhead.seconds,
            counts.steps,
            counts.skipped_steps,
            counts.backwards,
            counts.batches,
            module_calls.count,
        )

    def since(self, start: Totals) -> Totals:
        return Totals(*map(operator.sub, self, start))


def activity() -> int:
    """A number that rises whenever the job runs a model or takes a batch."""
    return phases.counts.backwards + phases.counts.batches + module_calls.count


class Loop:
    """A loop in the source as one chain of calls reaches it, with what is known of it from all its passes."""

    def __init__(self, file: str, line: int, key: str) -> None:
        self.file, self.line, self.key = file, line, key
        self.history, self.ledger, self.unreadable = IterationHistory(), GrowthLedger(), Unreadable()
        self.passes = self.ran = self.skipped = 0
        self.works = False  # it runs a model
        self.trains = False
        self.outer = False  # each iteration holds a major loop, as with epochs
        self.accumulates = False  # its iterations are the micro-batches of one optimizer step
        self.is_level = self.accumulates_memory = False  # of those: see MicroBatches, and the step's own growth
        self.ends_by_itself: bool | None = None  # by no test on its counters; None until a pass has ended
        self.waited = 0.0  # see LoopState
        self.cuts = 0
        self.waits_in_vain = 0  # for other ranks
        self.paces: dict[Hashable, float] = {}  # by how much an iteration moves each comparison that may end it

    def __str__(self) -> str:
        return f"line {self.line}"

    @property
    def site(self) -> Frame:
        return sites.locate(self.file, self.line)


_loops: dict[Hashable, Loop] = {}


def loop_at(frame: FrameType, line: int) -> Loop:
    callers = (f"{each.f_code.co_filename}:{each.f_lineno}" for each in sites.frames(frame) if each is not frame)
    key = " ".join([f"{frame.f_code.co_filename}:{line}", *callers])
    return _loops.get(key) or _loops.setdefault(key, Loop(frame.f_code.co_filename, line, key))


class LoopExecution:
    """One pass of a loop that does work, from entering it to leaving it."""

    def __init__(self, loop: Loop, start: Totals, ran: int) -> None:
        self.loop = loop
        loop.passes += 1
        loop.history.begin_pass()
        loop.ledger.from_data = 0
        self.nest: Nest  # once it is major
        self.ran, self.skipped = ran, 0
        self.length = self.in_all = math.inf  # see LoopState
        self.work = math.inf
        self.steps_each = self.batches_each = 0  # in the last iteration, as the real run counts them
        self.ended_at: int | None = None  # the iteration at which it was told to end
        self.is_uncut = True
        self.may_run_dry = True  # it takes its items from an iterator that can end
        self.runs_until = 0  # the iteration before which a look ahead would tell nothing new
        self.reason: Reason | None = None  # of the last decision
        self.interrupted = False  # the last step also held a major loop, so its batches and work are not a step's
        self.last_batches: Mapping[LoaderInfo | None, int] = {}
        self.last_work: tally.Counts = {}
        self.last_peaks: tuple[int, ...] = ()  # on each GPU
        self.fed_by: list[BatchReplayer] = []
        self.left_out: dict[Path, int] = {}  # by the last jump
        self._gauges: dict[Hashable, tuple[int, float]] = {}  # the iteration and the difference
        self._last_work = math.inf
        self._levels: list[int] = []  # after each micro-batch
        self._first_steps = (start.steps or start.backwards) + start.skipped_steps
        self.begin_iteration(start)

    @property
    def mean_steps(self) -> float:
        """The optimizer steps for each iteration of this pass, which is a fraction where gradients are accumulated."""
        return (phases.counts.real_steps - self._first_steps) / max(self.ran + self.skipped, 1)

    @property
    def batches_before(self) -> int:
        """All that the job had taken when the iteration began."""
        return self._start.batches

    @property
    def kind(self) -> Path | None:
        """The path that tells this iteration from others. Micro-batches split it into several, and the rarest does."""
        telling = [path for path in self.paths if path.cost.steps or path.end is self.loop] or self.paths[:1]
        return min(telling, key=lambda path: path.visits, default=None)

    def begin_iteration(self, start: Totals) -> None:
        self._start, self._tally = start, tally.total.copy()
        self.peaks: dict[int, int] = {}
        self.batches: collections.Counter[LoaderInfo | None] = collections.Counter()  # with those left out inside it
        self.paths: list[Path] = []  # that start at its own head, or at that of its micro-batches
        self.novel = self.held_major = self.resized = False

    def estimate(self, by_iterator: float) -> float:
        """Bring the loop's lengths up to date, and return what is left of this pass."""
        to_exit = self.until_exit()
        remaining = min(by_iterator, to_exit)
        self.length = self.ran + self.skipped + remaining
        around = self.nest.runs[: self.nest.runs.index(self)][-1:]
        later = sum(max(each.in_all - 1, 0) for each in around if each.loop.outer or not each.ran)
        self.in_all = remaining + (later * self.length if later else 0)
        if to_exit > by_iterator:  # it counts over all passes
            self.in_all = min(self.in_all, to_exit)
        return remaining

    def gauge(self, site: Hashable, difference: float) -> None:
        """Note how far a comparison that may end the loop is from turning."""
        now = self.ran + self.skipped
        then, before = self._gauges.get(site, (now, difference))
        if now > then:
            self.loop.paces[site] = (difference - before) / (now - then)
        self._gauges[site] = now, difference

    def until_exit(self) -> float:
        """The iterations after which such a comparison turns, by their pace so far."""
        now, paces = self.ran + self.skipped, self.loop.paces
        ends = [then - difference / paces[site] for site, (then, difference) in self._gauges.items() if paces.get(site)]
        return min((end - now + 1 for end in ends if end >= now - 1), default=math.inf)

    def end_micro_batch(self, level: int) -> Totals:
        """Return what it did. Batches of unlike sizes come round in a cycle, so the level may come round with them."""
        done, earlier = Totals.now().since(self._start), self._levels[-budget.CYCLE :]
        self.ran += 1
        self.loop.ran += 1
        self.loop.trains = self.loop.works = True
        if earlier and not (done.steps or self.skipped or self.novel):
            self.loop.is_level = level <= max(earlier)
        self._levels.append(level)
        return done

    def end_iteration(self, usages: dict[int, AllocatorUsage], levels: tuple[int, ...]) -> None:
        """`levels` are the bytes allocated on each GPU, as far as lists do not account for them."""
        loop, done = self.loop, Totals.now().since(self._start)
        trained, ran_model = done.backwards > 0, done.module_calls > 0
        self.ran += 1
        loop.ran += 1
        work_done = max(done.work, done.seconds / _MOST_UNSEEN)
        self.work, self._last_work = min(work_done, self._last_work), work_done
        if trained or ran_model or done.batches or self.held_major:
            loop.works, loop.trains = loop.works or trained or ran_model or self.held_major, loop.trains or trained
            loop.outer = self.held_major and (loop.outer or not loop.history.count)
            self.batches_each, self.last_work = done.batches, tally.total - self._tally
            self.interrupted = self.held_major and not loop.outer
            self.steps_each = (done.steps if phases.counts.steps else done.backwards) + done.skipped_steps
            latest = phases.latest_epoch()
            shapes = str(latest.shapes) if latest and done.batches else None
            work = None if self.held_major else (done.steps > 0, done.backwards, shapes)
            # The job may fetch a batch ahead, and a step holds parts of the one before.
            batches = served.likeness(done.batches)
            likeness = work and (work, batches, frozenset(path.likeness for path in self.paths))
            peaks = tuple(max(usage.peak_allocated, self.peaks.get(device, 0)) for device, usage in usages.items())
            offsets = (level - usage.allocated + usage.padding for level, usage in zip(levels, usages.values()))
            comparable = tuple(map(operator.add, peaks, offsets))
            self.last_peaks, self.last_batches = (
                peaks,
                self.batches or {(latest.loader if latest else None): done.batches or done.backwards},
            )
            loop.history.add(IterationStats(comparable, levels, likeness, self.novel, self.resized, work))
