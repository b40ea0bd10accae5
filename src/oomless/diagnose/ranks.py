"""Which rank failed first, where it could not say so itself."""

from __future__ import annotations

import signal

from ..probe.events.job import JobEnded, JobStarted
from ..probe.events.process import Crash, RankJoined
from ..probe.events.ranks import ChildEnded
from ..record.model import Record
from .crashes import SIGHUP, SIGKILL, describe_status, fatal_crashes, lost_a_peer
from .facts import rank_of
from .incident import Incident, by_mode
from .model import Failure

_JUST_BEFORE = 0.001


def rank_incidents(record: Record) -> list[Incident]:
    """Find the ranks whose end failed the others.

    The ranks that lose a peer raise errors at once, often before its launcher has noticed that it is gone.
    """
    crashes = fatal_crashes(record)
    losses = [crash for crash in crashes if lost_a_peer(crash)]
    own_errors = [crash for crash in crashes if not lost_a_peer(crash)]
    crashed = {crash.process for crash in crashes}
    verb = by_mode(record, "Fails", "Failed")
    ends = [each for each in _ends(record) if each[1] not in crashed]
    # A launcher sends SIGTERM to the ranks that are left when one has failed.
    for time, process, status in sorted(ends, key=lambda each: each[2] == -signal.SIGTERM):
        earlier = crashes if status == -signal.SIGTERM else own_errors
        if not any(crash.time <= time and rank_of(record, crash.process) is not None for crash in earlier):
            first = min([time, *(crash.time for crash in losses)]) - _JUST_BEFORE
            headline = f"{verb} because a rank ended with {describe_status(status)}"
            return [Incident(first, Failure("not_memory"), headline, process)]
    if losses and not own_errors and (silent := _on_silent_node(record, crashed)):
        headline = f"{verb} because the other ranks lost a machine whose record breaks off"
        return [Incident(losses[0].time - _JUST_BEFORE, Failure("not_memory"), headline, silent)]
    return []


def _ends(record: Record) -> list[tuple[float, tuple[str, int], int]]:
    ends = [(each, (each.node, each.child_pid), each.status) for each in record.of(ChildEnded)]
    found = [(each.time, process, status) for each, process, status in ends if not record.is_aftermath(each)]
    reported = {process[0] for _, process, _ in found}
    for ended in record.of(JobEnded):  # under srun the rank itself is the command; or its launcher was killed with it
        is_abrupt = ended.status < 0 and -ended.status not in (signal.SIGINT, signal.SIGTERM, SIGHUP)
        if is_abrupt and ended.node not in reported and not record.is_aftermath(ended):
            ranks = [joined for joined in record.of(RankJoined) if joined.node == ended.node]
            found += [(ended.time, joined.process, ended.status) for joined in ranks[:1]]
    interrupted = any(crash.type in ("KeyboardInterrupt", "SignalException") for crash in record.of(Crash))
    return [
        (time, process, status)
        for time, process, status in sorted(found)
        if rank_of(record, process) is not None and not (interrupted and status != -SIGKILL)
        if any(ended.status for ended in record.of(JobEnded)) or not record.of(JobEnded)
    ]


def _on_silent_node(record: Record, crashed: set[tuple[str, int]]) -> tuple[str, int] | None:
    accounted = {ended.node for ended in record.of(JobEnded)} | {node for node, _ in crashed}
    silent = {started.node for started in record.of(JobStarted)} - accounted
    ranks = [joined.process for joined in record.of(RankJoined) if joined.node in silent]
    return ranks[0] if len(silent) == 1 and ranks else None
