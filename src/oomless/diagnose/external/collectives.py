"""Which ranks waited in which collective, from what NCCL's watchdogs printed."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass

from ...record.logs.matches import Log, LogMatch, squash
from ..advice.traits import JobTraits
from ..causes.catalog import finding
from ..model import Finding

_WORK = re.compile(
    r"worknccl\((?:seqnum=(?P<number>\d{1,12}),)?optype=(?P<name>[a-z_]+)(?:,numelin=(?P<size>\d{1,15}))?"
)
_SIGNAL = re.compile(
    r"(?:fromrank(?P<sender>\d{1,6}))?and.{0,120}?enqueuednccl\w+:(?P<queued>\d{1,12}),\D+(?P<done>\d{1,12})"
)
_RANK = re.compile(r"\[rank(\d{1,6})\]")
_GROUP = re.compile(r"\[pg(?:id)?\d+pgguid(?P<id>\w+)(?:\((?P<name>\w*)\))?rank\d")
_PAIRWISE = ("SEND", "RECV", "COALESCED")  # in which ranks differ on purpose
_SAME_SIZE = ("ALLREDUCE", "a barrier", "BROADCAST", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
_MOST_WAITS = 3


@dataclass(frozen=True)
class CollectiveWait:
    operation: str
    number: int | None  # each process group counts its own
    size: str | None = None
    group: str = ""  # empty for the default group, or where the log shows no other

    def __str__(self) -> str:
        return self.operation + (f" (collective {self.number})" if self.number is not None else "")


def collective_finding(timeouts: list[LogMatch], log: Log, traits: JobTraits) -> tuple[Finding | None, list[str]]:
    """The cause, if the ranks are seen to disagree, and the facts about who waited for whom."""
    waits, idle = _waits(timeouts, log)
    facts = _facts(waits, idle)
    traits.add("waited" if waits else None)
    if waits and all(wait.number == 1 for wait in waits.values()):
        traits.add("first_collective")
    if any("ALLGATHER" in wait.operation for wait in waits.values()) and traits.hold("trace_differs"):
        summary = (
            "The ranks probably ran different modules, so ZeRO-3 waited for parameters that others never gathered."
        )
        return finding("rank_mismatch", summary, details=["DeepSpeed's trace cache met an unexpected module."]), facts
    by_group = defaultdict(set)
    for wait in waits.values():
        if wait.operation not in _PAIRWISE and wait.group != "?":
            by_group[wait.group].add((wait.operation, wait.number, wait.operation in _SAME_SIZE and wait.size))
    return finding("rank_mismatch") if any(len(each) > 1 for each in by_group.values()) else None, facts


def _waits(timeouts: list[LogMatch], log: Log) -> tuple[dict[int, CollectiveWait], list[int]]:
    """The first collective that each global rank timed out in, and the ranks that were in none."""
    waits: dict[int, CollectiveWait] = {}
    groups = _groups(timeouts, log)
    for timeout in timeouts:
        if timeout.rank is not None and (work := _WORK.search(timeout.squashed[:140])):
            name = "a barrier" if (work["name"], work["size"]) == ("allreduce", "1") else work["name"].upper()
            number = int(work["number"]) if work["number"] else None
            waits.setdefault(timeout.rank, CollectiveWait(name, number, work["size"], groups.get(timeout.rank, "")))
    # A rank that is told of another's timeout says only how far it had come in the default group.
    by_number = {wait.number: wait for wait in waits.values() if not wait.group}
    idle = []
    for timeout in timeouts:
        told = timeout.squashed.startswith("dumpsignal") and _SIGNAL.search(timeout.squashed[:260])
        if told and timeout.rank is not None and timeout.rank not in waits:
            if wait := by_number.get(int(told["done"]) + 1):
                waiting = [told["sender"], told["queued"] != told["done"] and str(timeout.rank)]
                waits = {int(rank): wait for rank in waiting if rank} | waits
            if told["queued"] == told["done"] and not groups:
                idle.append(timeout.rank)
    return waits, idle


def _groups(timeouts: list[LogMatch], log: Log) -> dict[int, str]:
    """The subgroup in which each rank timed out, or "?" where the log shows subgroups but does not name that one.

    PyTorch's "[rank2]" is global, and the "[Rank 0]" after it counts within the group.
    """
    named: dict[int, str] = {}
    is_split = False
    for timeout in timeouts:
        head = squash(log.lines[timeout.line].prefix + log.lines[timeout.line].text)
        is_split |= len(set(_RANK.findall(head))) > 1
        if timeout.rank is not None and "dumpsignal" not in head and (group := _GROUP.search(head)):
            name = group["name"] if group["name"] not in (None, "", "undefined") else "process group"
            named.setdefault(timeout.rank, "" if group["id"] == "0" else f"{name.replace('_', ' ')} {group['id']}")
    if not is_split and not any(named.values()):
        return {}
    return {timeout.rank: "?" for timeout in timeouts if timeout.rank is not None} | named


def _facts(waits: dict[int, CollectiveWait], idle: list[int]) -> list[str]:
    facts = []
    distinct = list(dict.fromkeys(waits[rank] for rank in sorted(waits)))
    for wait in distinct[:_MOST_WAITS]:
        size = f" of {int(wait.size):,} elements" if wait.size and list(map(str, distinct)).count(str(wait)) > 1 else ""
        group = f", in {wait.group}" if wait.group not in ("", "?") else ""
        facts.append(f"{_ranks([rank for rank in waits if waits[rank] == wait])} waited in {wait}{size}{group}.")
    silent = [rank for rank in range(max(waits, default=0)) if rank not in waits]
    if any(wait.group for wait in distinct):
        facts.append("These are global ranks. NCCL's [Rank N] and its collectives are counted within each group.")
    elif idle:
        facts.append(f"{_ranks(idle)} had not entered that collective, so start there.")
    elif silent and len(silent) <= len(waits):
        facts.append(f"{_ranks(silent)} reported no timeout here, so start there.")
    return facts


def _ranks(ranks: list[int]) -> str:
    *others, last = [*map(str, sorted(set(ranks))[:8]), *([f"{len(ranks) - 8} more"] if len(ranks) > 8 else [])]
    return f"Ranks {', '.join(others)} and {last}" if others else f"Rank {last}"
