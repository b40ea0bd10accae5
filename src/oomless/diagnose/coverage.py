"""What a rehearsal did not reach, and whether that could change its answer."""

from __future__ import annotations

from ..probe.events.job import JobStopped
from ..probe.events.loops import LoopCut, NothingLeft, OpenBranches
from ..probe.events.training import LoaderBuilt, PassStarted
from ..record.model import Record
from ..sizes import format_size
from .data_coverage import data_gaps
from .facts import fact
from .gaps import gap
from .growth import projections
from .incident import format_location
from .model import Gap


def coverage_gaps(record: Record) -> list[Gap]:
    if not record.job.rehearsal:
        return []
    found = [*_loader_gaps(record), *_branch_gaps(record), *_loop_gaps(record), *data_gaps(record)]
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
    if _ran_in_full(record):
        return []
    latest = {each.process: each for each in record.of(OpenBranches)}
    return [gap("untaken_branch", site, source=site.source) for branches in latest.values() for site in branches.sites]


def _loop_gaps(record: Record) -> list[Gap]:
    found = []
    for cut in {(cut.site.file, cut.site.line, cut.settled): cut for cut in record.of(LoopCut)}.values():
        count = f"{cut.ran:,}" + (f" of {cut.length:,}" if cut.length else "")
        if not cut.settled:
            found.append(gap("unsettled_loop", cut.site, count=count))
        elif cut.outer:
            found.append(gap("spread_loop", cut.site, blocks_ok=False, count=count))
    found += [gap("endless_loop", left.site, blocks_ok=False) for left in record.of(NothingLeft)]
    unbounded = [each.growth for each in projections(record) if each.peak_bytes is None]
    return found + [
        gap("unbounded_growth", each.site, rate=format_size(each.bytes_per_iteration)) for each in unbounded
    ]
