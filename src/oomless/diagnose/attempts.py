"""Decides whether a shortened rehearsal should be repeated with fewer cuts."""

from __future__ import annotations

from ..probe.events.job import JobStopped
from ..probe.events.loops import CounterAdvanced, LoopCut
from ..probe.settings import SkipMode
from ..record.model import Record
from .coverage import unused_loaders
from .cut_crashes import may_follow_from_a_cut
from .failure import first_incident


def next_skip_mode(record: Record, skip_mode: SkipMode) -> SkipMode | None:
    """The mode for another attempt, or None if the record stands."""
    stop = record.first(JobStopped)
    made, advanced = record.of(LoopCut), record.of(CounterAdvanced)
    if skip_mode == "none" or not (made or advanced) or (stop and stop.reason not in ("answered", "stall")):
        return None
    incident = first_incident(record)
    if incident is None:
        return "none" if unused_loaders(record) else None
    if incident.failure.kind not in ("not_memory", "hang", "collective_timeout") or incident.certain:
        return None
    if incident.failure.kind == "not_memory" and not may_follow_from_a_cut(record):
        return None
    # Validation often counts on a prediction for every sample, and it is cheap to run in full.
    if skip_mode == "all" and any(not cut.trains for cut in made):
        return "training"
    return "none"


def is_inconclusive(record: Record) -> bool:
    was_cut_off = any(stop.reason in ("time", "interrupt") for stop in record.of(JobStopped))
    return was_cut_off and first_incident(record) is None


def was_stopped_by_user(record: Record) -> bool:
    parts = filter(None, (record.then, *record.variants.values()))
    return any(stop.reason == "interrupt" for stop in record.of(JobStopped)) or any(map(was_stopped_by_user, parts))
