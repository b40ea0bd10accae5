"""What a rehearsal did not reach, and whether that could change its answer."""

from __future__ import annotations

from ..probe.events.gpu import OutOfMemory
from ..probe.events.job import JobEnded, JobStopped
from ..probe.events.loops import ClockAdvanced, LoopCut, NothingLeft, OpenBranches, StepsPlanned
from ..probe.events.training import LoaderBuilt, PassStarted, Progress
from ..record.model import Record
from .data_coverage import data_gaps
from .facts import fact
from .gaps import gap
from .growth import growth_gaps
from .incident import format_location
from .model import Coverage, Failure, Gap, Report


def coverage_gaps(record: Record, report: Report) -> list[Gap]:
    if not record.job.rehearsal:
        return []
    found = [*_loader_gaps(record), *_branch_gaps(record), *_loop_gaps(record), *data_gaps(record)]
    found += [*growth_gaps(record, report), *_clock_gaps(record, report.failure)]
    return list(dict.fromkeys(found))


@fact
def unused_loaders(record: Record) -> list[LoaderBuilt]:
    """The loaders whose dataset no process iterated.

    Libraries rebuild loaders, and ranks share the work of one line.
    """
    started = {(each.process, each.loader) for each in record.of(PassStarted)}
    used = [built for built in record.of(LoaderBuilt) if (built.process, built.loader) in started]
    datasets = {(built.process, built.dataset, built.dataset_type) for built in used}
    by_any_rank = {(built.loader, format_location(built.site)) for built in used}
    return [
        built
        for built in record.of(LoaderBuilt)
        if (built.process, built.dataset, built.dataset_type) not in datasets
        and (built.loader, format_location(built.site)) not in by_any_rank
    ]


def _ran_in_full(record: Record) -> bool:
    return not record.of(LoopCut) and not record.of(JobStopped)


def _loader_gaps(record: Record) -> list[Gap]:
    return [gap("unused_loader", built.site, blocks_ok=not _ran_in_full(record)) for built in unused_loaders(record)]


def _branch_gaps(record: Record) -> list[Gap]:
    latest = {each.process: each for each in record.of(OpenBranches)}.values()
    untaken = [gap("untaken_branch", site, source=site.source) for each in latest for site in each.sites]
    return untaken + [gap("unreadable_size", site, source=site.source) for each in latest for site in each.sizes]


def _loop_gaps(record: Record) -> list[Gap]:
    found = []
    for cut in {(cut.site.file, cut.site.line, cut.settled): cut for cut in record.of(LoopCut)}.values():
        count = f"{cut.ran:,}" + (f" of {cut.length:,}" if cut.length else "")
        if cut.is_sweep:
            found.append(gap("partial_sweep", cut.site, count=count))
        elif not cut.settled:
            found.append(gap("unsettled_loop", cut.site, count=count))
        elif cut.outer:
            found.append(gap("spread_loop", cut.site, blocks_ok=False, count=count))
    return found + [gap("endless_loop", left.site, blocks_ok=False) for left in record.of(NothingLeft)]


def _clock_gaps(record: Record, failure: Failure | None) -> list[Gap]:
    """Excuse a failure inside a branch that the real run may end too soon to take."""
    stack = [frame for error in record.of(OutOfMemory)[:1] for frame in error.stack] if failure else []
    return [
        gap("early_clock", leap.site, seconds=leap.seconds)
        for leap in record.of(ClockAdvanced)
        if not leap.is_certain
        and any(frame.file == leap.site.file and leap.site.line <= frame.line <= leap.last_line for frame in stack)
    ]


def ran_to_its_end(record: Record) -> bool:
    """Whether the job ended by itself, and all the training that was left out has a known length."""
    has_ended = bool(record.of(JobEnded)) and not any(each.status for each in record.of(JobEnded))
    has_length = all(cut.length or not (cut.is_last and cut.trains) for cut in record.of(LoopCut))
    return has_ended and has_length and not record.of(JobStopped)


def coverage_of(record: Record) -> Coverage:
    """The optimizer steps that ran and that the job has in all, by the process that came furthest."""
    latest = {each.process: each for each in record.of(Progress)}.values()
    furthest = max(latest, key=lambda each: each.real_steps, default=None)
    ran = (furthest.steps or furthest.backwards) if furthest else 0
    reached = furthest.real_steps if furthest else 0
    if ran_to_its_end(record):
        return Coverage(ran, reached)
    planned = record.of(StepsPlanned)[-1:]
    return Coverage(ran, planned[0].steps if planned and planned[0].steps >= reached else None)
