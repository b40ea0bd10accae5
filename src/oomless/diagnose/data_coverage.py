"""How much of each dataset a rehearsal saw, and whether the rest could change its answer."""

from __future__ import annotations

from ..probe.events.base import Frame
from ..probe.events.data import VARIES, DataSearched
from ..probe.events.training import LoaderBuilt
from ..record.model import Record
from ..sizes import format_size
from .facts import fact
from .gaps import gap
from .model import Gap

_CAPPED_SHARE = 0.01  # when this many samples reach the largest size, a limit on size is the likely reason


@fact
def searches(record: Record) -> list[tuple[DataSearched, Frame | None]]:
    """Each search of a loader's dataset, and where the loader was built."""
    sites = {(built.process, built.loader): built.site for built in record.of(LoaderBuilt)}
    latest = {(search.loader, search.epoch): search for search in record.of(DataSearched)}
    return [(search, sites.get((search.process, search.loader))) for search in latest.values()]


def in_epoch(search: DataSearched) -> str:
    return f", in epoch {search.epoch}" if search.epoch > 1 else ""


def _shows_a_cap(search: DataSearched) -> bool:
    return search.at_largest >= max(3, _CAPPED_SHARE * search.searched)


def data_gaps(record: Record) -> list[Gap]:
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
        facts = {"epoch": in_epoch(search), "searched": search.searched, "total": total, "sizes": sizes}
        found.append(gap("partial_search", site, blocks_ok=varies and not capped, **facts))
    return found
