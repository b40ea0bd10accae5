"""How much of each dataset a rehearsal saw, and whether the rest could change its answer."""

from __future__ import annotations

from typing import Any

from ..probe.events.base import Frame
from ..probe.events.data import VARIES, DataSearched, WorstBatchOwed
from ..probe.events.training import LoaderBuilt
from ..record.model import Record
from ..sizes import format_size
from .facts import fact
from .gaps import gap
from .model import Gap

_CAPPED_SHARE = 0.01  # when this many samples reach the largest size, a limit on size is the likely reason


@fact
def _sites(record: Record) -> dict[tuple[tuple[str, int], int], Frame | None]:
    return {(built.process, built.loader): built.site for built in record.of(LoaderBuilt)}


@fact
def _latest(record: Record) -> list[tuple[DataSearched, Frame | None]]:
    """Each process's last word on each epoch of each loader, and where the loader was built."""
    latest = {(search.process, search.loader, search.epoch): search for search in record.of(DataSearched)}
    return [(search, _sites(record).get((search.process, search.loader))) for search in latest.values()]


@fact
def searches(record: Record) -> list[tuple[DataSearched, Frame | None]]:
    """The searches of each loader's data, and where it was built. Of those that agree, one stands for all."""
    largest: dict[object, tuple[DataSearched, Frame | None]] = {}
    for search, site in sorted(_latest(record), key=lambda each: each[0].largest_bytes):
        largest.setdefault((_place(search, site), search.largest_bytes), (search, site))
    by_epoch = {(search.loader, search.epoch): (search, site) for search, site in largest.values()}
    return [by_epoch[key] for key in sorted(by_epoch)]


def _place(search: DataSearched, site: Frame | None) -> object:
    return (site.file, site.line) if site else search.loader


def in_epoch(search: DataSearched) -> str:
    return f", in epoch {search.epoch}" if search.epoch > 1 else ""


def _varies(search: DataSearched) -> bool:
    return search.largest_bytes > search.smallest_bytes * VARIES


def _shows_a_cap(search: DataSearched) -> bool:
    return search.at_largest >= max(3, _CAPPED_SHARE * search.searched)


def _sizes(search: DataSearched) -> str:
    return f"up to {format_size(search.largest_bytes)}" if _varies(search) else "all of about one size"


def _dataset_gap(record: Record, search: DataSearched, site: Frame | None) -> Gap | None:
    if search.samples is not None and search.searched >= search.samples and not search.timed_out:
        return None
    capped = any(
        other.loader == search.loader and other.largest_bytes >= search.largest_bytes and _shows_a_cap(other)
        for other in record.of(DataSearched)
    )
    return gap(
        "partial_search",
        site,
        blocks_ok=search.timed_out or (_varies(search) and not capped),
        epoch=in_epoch(search),
        searched=search.searched,
        total=f"{search.samples:,}" if search.samples is not None else "its",
        sizes=_sizes(search) + (", before time ran out" if search.timed_out else ""),
    )


def _stream_gap(record: Record, search: DataSearched, site: Frame | None) -> Gap | None:
    if search.stream == "read":
        return None
    endless = search.stream == "endless"
    # Where one rank reads for all, as accelerate's dispatcher does, they end together.
    readers = {each.process for each, at in _latest(record) if _place(each, at) == _place(search, site)}
    if search.timed_out:
        doubt = "then time ran out"
    elif _varies(search) and not (search.truncated or (endless and _shows_a_cap(search))):
        doubt = f"a later one may be larger: they vary in size, {_sizes(search)}"
    elif search.ranks_may_part and not endless and len(readers) > 1:
        doubt = "its end was not reached, so one rank may run out of batches before another"
    else:
        sizes = f"they are {_sizes(search)}" + (", which is a limit" if _varies(search) else "")
        return gap("partial_stream", site, blocks_ok=False, read=search.searched, doubt=sizes)
    return gap("partial_stream", site, read=search.searched, doubt=doubt)


def data_gaps(record: Record) -> list[Gap]:
    """One gap for each loader's line and kind, however many ranks and epochs leave it."""
    found = [(_stream_gap if each.stream else _dataset_gap)(record, each, site) for each, site in _latest(record)]
    debts = {(each.process, each.loader): each.owed for each in record.of(WorstBatchOwed)}
    facts: dict[str, Any] = {
        "epoch": "",
        "searched": 0,
        "total": "its",
        "sizes": "since its loop was cut before the worst batch",
    }
    found += [gap("partial_search", _sites(record).get(loader), **facts) for loader, owed in debts.items() if owed]
    distinct: dict[object, Gap] = {}
    for each in filter(None, found):
        distinct.setdefault((each.code, each.file, each.line, each.blocks_ok), each)
    return list(distinct.values())
