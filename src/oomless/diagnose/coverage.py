"""What a rehearsal did not reach, and whether that could change its answer."""

from __future__ import annotations

from dataclasses import dataclass

from ..probe.events.job import JobStopped
from ..probe.events.loops import VARIES, DataSearched, LoopCut, NothingLeft, OpenBranches
from ..probe.events.training import LoaderBuilt, PassStarted
from ..record.model import Record
from ..sizes import format_size
from .growth import projections
from .incident import format_location

_CAPPED_SHARE = 0.01  # when this many samples reach the largest size, a limit on size is the likely reason


@dataclass(frozen=True)
class Gap:
    text: str
    matters: bool


def gaps(record: Record) -> list[Gap]:
    if not record.job.rehearsal:
        return []
    found = [*_loader_gaps(record), *_branch_gaps(record), *_loop_gaps(record), *_data_gaps(record)]
    return list(dict.fromkeys(found))


def unused_loaders(record: Record) -> list[LoaderBuilt]:
    """Libraries rebuild a loader around the same dataset, and ranks share out the work of one line."""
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
    return [
        Gap(f"The loader built at {format_location(built.site)} was never iterated.", not _ran_in_full(record))
        for built in unused_loaders(record)
    ]


def _branch_gaps(record: Record) -> list[Gap]:
    if _ran_in_full(record):
        return []
    latest = {each.process: each for each in record.of(OpenBranches)}
    return [
        Gap(f"The branch at {format_location(site)} was never taken, and may allocate: {site.source}", True)
        for branches in latest.values()
        for site in branches.sites
    ]


def _loop_gaps(record: Record) -> list[Gap]:
    found = []
    for cut in {(cut.site.file, cut.site.line, cut.settled): cut for cut in record.of(LoopCut)}.values():
        ran = f"The loop at {format_location(cut.site)} ran {cut.ran:,}{f' of {cut.length:,}' if cut.length else ''} iterations"
        if not cut.settled:
            found.append(Gap(f"{ran}, and its memory was still changing when time ran out.", True))
        elif cut.outer:
            found.append(Gap(f"{ran}, spread over its length; those were alike.", False))
    found += [
        Gap(
            f"The loop at {format_location(left.site)} has no end that a rehearsal can reach; its iterations were alike.",
            False,
        )
        for left in record.of(NothingLeft)
    ]
    found += [
        Gap(
            f"GPU memory grows by {format_size(each.growth.bytes_per_iteration)} with each iteration of the loop at "
            f"{format_location(each.growth.site)}, whose length is unknown.",
            True,
        )
        for each in projections(record)
        if each.peak_bytes is None
    ]
    return found


def searches(record: Record) -> list[tuple[DataSearched, str]]:
    """Each search of a loader's dataset, and where the loader was built."""
    sites = {(built.process, built.loader): format_location(built.site) for built in record.of(LoaderBuilt)}
    latest = {(search.loader, search.epoch): search for search in record.of(DataSearched)}
    return [(search, sites.get((search.process, search.loader), format_location(None))) for search in latest.values()]


def in_epoch(search: DataSearched) -> str:
    return f", in epoch {search.epoch}" if search.epoch > 1 else ""


def _shows_a_cap(search: DataSearched) -> bool:
    return search.at_largest >= max(3, _CAPPED_SHARE * search.searched)


def _data_gaps(record: Record) -> list[Gap]:
    found = []
    for search, site in searches(record):
        if search.samples is not None and search.searched >= search.samples:
            continue
        varies = search.largest_bytes > search.smallest_bytes * VARIES
        capped = any(
            other.loader == search.loader and other.largest_bytes >= search.largest_bytes and _shows_a_cap(other)
            for other in record.of(DataSearched)
        )
        total = f"{search.samples:,}" if search.samples is not None else "its"
        sizes = f"up to {format_size(search.largest_bytes)}" if varies else "all of about one size"
        searched = f"{search.searched:,} of {total} samples were searched, {sizes}"
        found.append(Gap(f"The loader built at {site}{in_epoch(search)}: {searched}.", varies and not capped))
    return found
