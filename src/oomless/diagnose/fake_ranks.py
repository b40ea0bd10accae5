"""What representative ranks say of the ranks that a rehearsal left out, and when they say too little."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..probe.events.gpu import CardOpened
from ..probe.events.job import CardOverhead, JobStopped
from ..probe.events.process import RankJoined
from ..probe.events.ranks import AllRanksNeeded, RanksLeftOut
from ..record.model import Record
from .crashes import fatal_crashes
from .facts import fact
from .failure import first_incident
from .gaps import gap
from .model import Gap, Report

MOST_RANKS = 16  # that a rehearsal starts without being asked to
_OWN_FAULTS = ("ModuleNotFoundError", "ImportError", "FileNotFoundError", "NameError", "SyntaxError")


def _left_out(record: Record) -> RanksLeftOut | None:
    """Where each of srun's tasks starts ranks, those count and not the tasks."""
    return max(record.of(RanksLeftOut), key=lambda each: each.real, default=None)


def needs_all_ranks(record: Record) -> bool:
    """Whether the rehearsal should be repeated with them."""
    left_out = _left_out(record)
    if left_out is None or left_out.real > MOST_RANKS:
        return False
    if any(stop.reason in ("interrupt", "host", "scratch") for stop in record.of(JobStopped)):
        return False
    incident = first_incident(record)
    return not (incident and incident.failure.kind == "gpu_oom") and bool(_shortcoming(record))


@fact
def _shortcoming(record: Record) -> str | None:
    if needed := record.first(AllRanksNeeded):
        return needed.reason
    incident = first_incident(record)
    if incident and _may_miss_a_rank(record, incident.failure.kind):
        return "it may have stopped because it missed one of the others"
    if not incident and not record.of(RankJoined) and not record.of(JobStopped):
        return "its processes form no group, so they may do different work"
    return "ranks use GPUs other than their own, which adds up with their number" if _strays(record) else None


def _may_miss_a_rank(record: Record, kind: str) -> bool:
    if kind not in ("not_memory", "hang", "collective_timeout") or not record.of(RankJoined):
        return kind == "hang"
    return not any(crash.type in _OWN_FAULTS for crash in fatal_crashes(record))


def _strays(record: Record) -> bool:
    others = {joined.process for joined in record.of(RankJoined) if joined.rank}
    contexts = {each.card: each.contexts for each in record.of(CardOverhead)}
    on_first_gpu = any(opened.card == 0 and opened.process in others for opened in record.of(CardOpened))
    return on_first_gpu or contexts.get(0, 0) > contexts.get(1, 1) + 1  # the launcher may hold one


def rank_gaps(record: Record, report: Report) -> list[Gap]:
    left_out = _left_out(record)
    if left_out is None or not 0 < left_out.live <= len(report.gpus):
        return []
    found = [gap("fake_ranks", blocks_ok=False, live=left_out.live)]
    kind = report.failure.kind if report.failure else None
    if kind in (None, "not_memory", "hang", "collective_timeout") and (reason := _shortcoming(record)):
        found.append(gap("needs_all_ranks", live=left_out.live, real=left_out.real, reason=reason))
    return found


def add_fake_ranks(record: Record, report: Report) -> None:
    """Give the GPUs of the ranks that were left out the figures of the last rank that ran."""
    left_out = _left_out(record)
    if left_out is None or not 0 < left_out.live <= len(report.gpus):
        return
    model = report.gpus[left_out.live - 1]
    unknown: dict[str, Any] = {} if model.needed_by_phase else {"needed_bytes": None, "needed_is_lower_bound": False}
    for number, gpu in enumerate(report.gpus[: left_out.real]):
        if number >= left_out.live and not gpu.peak_allocated_bytes:
            report.gpus[number] = dataclasses.replace(model, index=gpu.index, timeline=[], **unknown)
    ran = f"{left_out.live} of {left_out.real} ranks were rehearsed"
    report.notes.append(f"{ran}; the other GPUs show the figures of rank {left_out.live - 1}. --all-ranks runs all.")
