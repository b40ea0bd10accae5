"""Why a job stands still."""

from __future__ import annotations

from typing import Any

from ...probe.events.base import Frame, user_frame
from ...probe.events.gpu import OutOfMemory
from ...probe.events.process import RankJoined
from ...probe.events.ranks import ChildEnded, RankFinished
from ...probe.events.training import Progress
from ...probe.heartbeat import POINT_TO_POINT
from ...record.model import Record
from ...sizes import format_size
from ..crashes import fatal_crashes, lost_a_peer
from ..facts import rank_of
from ..hangs import starting_workers
from ..incident import format_location
from ..model import Finding, Remedy, Report
from ..ooms import outcome_of, unrecovered
from ..waits import BlockedProcess, HangSnapshot, hang_snapshot, is_inside
from .catalog import FORK, finding

_MOST_RANKS = 8
_EVEN_BATCHES = [
    Remedy(
        "Give every rank the same number of batches: a DistributedSampler, or stop all at the smallest count", False
    ),
    Remedy("Or put the loop under `with model.join():`, so that ranks that end early still answer the others", False),
]


def hang_findings(record: Record, report: Report) -> list[Finding]:
    if report.failure is None:
        return []
    hang = hang_snapshot(record)
    if hang is None:
        return _rank_left_early(record) if report.failure.kind == "not_memory" else []
    if report.failure.kind == "gpu_oom" and (found := _after_oom(record, hang)):
        return found
    return snapshot_findings(hang) or _rank_left_early(record, hang)


def snapshot_findings(hang: HangSnapshot) -> list[Finding]:
    """Find the causes that stacks and counters prove. A rank that waits for its data keeps the others waiting."""
    return _stuck_worker(hang) or _slow_start(hang) or _mismatch(hang)


def _line(at: Frame | None) -> str:
    return f"{format_location(at)}   {at.source}".rstrip() if at else format_location(at)


def _after_oom(record: Record, hang: HangSnapshot) -> list[Finding]:
    """Blame a hang on an earlier out-of-memory error.

    One process that dropped a batch goes on. A rank that did is one step behind the others for good.
    """
    ooms = [oom for oom in unrecovered(record) if oom.time <= hang.time]
    apart = len(hang.ranks) > 1 and not hang.stuck_workers
    oom = next((each for each in ooms if outcome_of(record, each) is None), ooms[0] if ooms and apart else None)
    if oom is None:
        return []
    at, waiting, rank = user_frame(oom.stack), _waiting_after(oom, hang), rank_of(record, oom.process)
    if is_inside(oom.stack, "/parallel_apply.py", "_worker"):
        who, others = f"The replica on GPU {oom.card}", "another replica"
        hidden = "DataParallel raises the error only once every replica has ended, so nothing is printed."
        remedy = "Give that wait a timeout, or wake the other replicas on an error, so that the error shows"
    elif rank is not None:
        who, others = f"Rank {rank}", "another rank"
        hidden = "A rank that misses a step never joins the collectives in which the others wait for it."
        remedy = "Let the error end the rank, or have all ranks agree to skip the batch"
    else:
        who, others = "A thread", "the job"
        hidden = "The error did not end the job, and nothing woke the thread that waits."
        remedy = "Pass the error on to the thread that waits, or give that wait a timeout"
    asked = f" asking for {format_size(oom.requested_bytes)}" if oom.requested_bytes else ""
    return [
        finding(
            "hang_after_oom",
            f"{who} ran out of memory at {format_location(at)}{asked}, "
            f"and {others} waits for it at {format_location(waiting)}.",
            at,
            evidence={
                "gpu": oom.card,
                "rank": rank,
                "step": oom.step,
                "requested_bytes": oom.requested_bytes,
                "ran_out_line": at and at.line,
                "waiting_file": waiting and waiting.file,
                "waiting_line": waiting and waiting.line,
            },
            details=[f"Waits: {_line(waiting)}", hidden],
            remedies=[Remedy("Fix the memory failure: the hang only hides it", True), Remedy(remedy, True)],
        )
    ]


def _waiting_after(oom: OutOfMemory, hang: HangSnapshot) -> Frame | None:
    own = [stack for each in hang.processes if each.process == oom.process for stack in each.state.threads]
    replicas = [stack for stack in own if is_inside(stack, "/parallel_apply.py", "_worker")]
    other_ranks = [each.stack for each in hang.ranks if each.process != oom.process]
    others = [each.stack for each in hang.processes if not each.is_worker]
    places = filter(None, map(user_frame, [*replicas, *other_ranks, *own, *others]))
    return min(places, key=lambda frame: not frame.user, default=None)


def _stuck_worker(hang: HangSnapshot) -> list[Finding]:
    if not hang.stuck_workers:
        return []
    worker, *others = hang.stuck_workers
    state, owner = worker.state, worker.owner
    waiting = owner.at if owner else None
    doing = f"on {worker.sample}" if state.doing == "loading" else "before or between its batches"
    details = [f"Waits for it: {_line(waiting)}", _how_stuck(worker)]
    details += [f"Also stuck: {each.role}, on {each.sample}" for each in others[:2]]
    remedies = [
        Remedy("Bound the retries of that loop, and draw each replacement from the whole dataset", False)
        if state.retry_loop
        else Remedy("Give the read or the lock at that line a timeout, or open it in each worker", True)
    ]
    if is_inside(state.threads[0] if state.threads else [], "/popen_fork.py", "_launch") and not state.busy:
        remedies.append(
            Remedy(
                "If a lock or a thread pool (OpenCV, OpenMP) was inherited through fork, call cv2.setNumThreads(0) "
                'or pass multiprocessing_context="spawn"',
                True,
            )
        )
    if state.sample is not None:
        remedies.insert(0, Remedy(f"Try `dataset[{state.sample}]` by itself, and fix or remove that sample", False))
    remedies.append(Remedy("Pass timeout= to the DataLoader, so that it fails instead of hanging", True))
    return [
        finding(
            "worker_stuck",
            f"{worker.role.capitalize()} is stuck {doing}, and the loop waits for its batch.",
            state.retry_loop or worker.at or waiting,
            evidence={
                "worker": state.worker,
                "pid": state.pid,
                "sample": state.sample,
                "batch_start": state.batch_start,
                "rank": owner.state.rank if owner else None,
                "stuck_workers": len(hang.stuck_workers),
                "seconds": hang.seconds,
                "waiting_line": waiting and waiting.line,
            },
            details=details,
            remedies=remedies,
        )
    ]


def _how_stuck(worker: BlockedProcess) -> str:
    if worker.state.status == "disk-sleep":
        return "It waits for a disk or a network file system."
    if "stop" in worker.state.status:
        return "It was stopped by a signal or a debugger."
    if worker.state.retry_loop:
        return "It goes round that loop, which has no bound."
    return "It uses the CPU without moving on." if worker.state.busy else "It uses no CPU, so it waits for something."


def _slow_start(hang: HangSnapshot) -> list[Finding]:
    for starter in starting_workers(hang):
        children = [each for each in hang.processes if each.owner is starter]
        spawns = any("/popen_spawn" in frame.file for frame in starter.stack) or any(
            is_inside(each.stack, "/multiprocessing/spawn.py", "_main") for each in children
        )
        inside = [each.at for each in children if not each.is_worker and each.at and each.at.user]
        details = [f"A new worker is at {_line(at)}" for at in inside[:1]]
        remedies = [Remedy("Pass persistent_workers=True, so that they start once and not in each epoch", False)]
        if spawns:
            details.append("Under spawn each worker imports the script and unpickles the dataset, one after another.")
            remedies.insert(0, FORK)
        took = f" after {hang.seconds:,.0f} s" if hang.seconds else ""
        return [
            finding(
                "slow_worker_start",
                f"The DataLoader's workers are still starting{took}.",
                starter.at,
                evidence={"seconds": hang.seconds, "start_method": "spawn" if spawns else None},
                details=details,
                remedies=remedies,
            )
        ]
    return []


def _mismatch(hang: HangSnapshot) -> list[Finding]:
    ranks = hang.ranks
    waiting = [each for each in ranks if each.waits_for_ranks]
    counted = [each for each in ranks if each.state.name]  # of a rank that is gone only its error is known
    calls = {
        (each.state.collectives, each.state.collective, each.state.elements)
        for each in counted
        if each.state.collective not in POINT_TO_POINT
    }
    uneven = len({each.state.backwards for each in ranks}) > 1
    apart = len({(each.collective, format_location(each.at)) for each in ranks}) > 1
    if not (len(calls) > 1 or uneven or (waiting and apart)):
        return []
    absent = [each for each in ranks if each not in waiting]
    if laggard := hang.laggard:
        waiting = sorted(ranks, key=lambda each: (-each.state.backwards, -each.state.collectives))
        absent, uneven = [laggard], False
    remedies = [Remedy("Make every rank call the same collectives, in the same order and with the same shapes", True)]
    if (astray := hang.astray) and (not uneven or _has_skipped(astray, ranks)):
        return [_gone_astray(astray, ranks)]
    if uneven:
        fewest, most = (pick(ranks, key=lambda each: each.state.backwards) for pick in (min, max))
        culprit, remedies = most, _EVEN_BATCHES
        summary = (
            f"The ranks are out of step: {fewest.role} has done {fewest.state.backwards:,} backward passes, "
            f"and {most.role} {most.state.backwards:,}."
        )
    elif waiting and absent:
        culprit = absent[0]
        summary = f"{waiting[0].role.capitalize()} {_position(waiting[0])}, and {culprit.role} never gets there."
        remedies.append(
            Remedy("If that rank has long work of its own, do it before the job or raise the timeout", True)
        )
    else:
        culprit = next((each for each in ranks if _position(each) != _position(ranks[0])), ranks[-1])
        summary = f"The ranks disagree: {ranks[0].role} {_position(ranks[0])}, and {culprit.role} {_position(culprit)}."
    if uneven and len(calls) <= 1 and not waiting:
        return []
    shown = sorted(ranks, key=lambda each: each is not culprit)[:_MOST_RANKS]
    return [
        finding(
            "rank_mismatch",
            summary,
            culprit.at,
            evidence={"ranks": [_rank_evidence(each) for each in ranks]},
            details=[f"{each.role.capitalize()} {_position(each)}" for each in shown],
            remedies=list(remedies),
        )
    ]


def _has_skipped(astray: BlockedProcess, ranks: list[BlockedProcess]) -> bool:
    """Whether it has taken as many batches as any, and trained on fewer."""
    own, others = astray.state, [each for each in ranks if each is not astray]
    trained = max(each.state.backwards + each.is_in_a_step for each in others)
    return 0 < own.backwards < trained and own.batches >= max(1, *(each.state.batches for each in others))


def _gone_astray(astray: BlockedProcess, ranks: list[BlockedProcess]) -> Finding:
    other, own = next(each for each in ranks if _position(each) != _position(astray)), astray.state
    if _has_skipped(astray, ranks):
        what = f"took {own.batches:,} batches, but ran backward on only {own.backwards:,}"
        remedies = [Remedy("Skip a batch on all ranks or on none: agree on it with an all_reduce of a flag", False)]
    else:
        what = "makes a call that the others do not reach"
        remedies = [
            Remedy("Make that call on every rank, as it needs them all; guard only what one rank writes", True),
            Remedy("If it comes after the loop, give every rank the same number of batches", False),
        ]
    summary = f"{astray.role.capitalize()} {what}. It {_position(astray)}, while {other.role} {_position(other)}."
    evidence = {"ranks": [_rank_evidence(each) for each in ranks], "astray_rank": own.rank}
    return finding("rank_mismatch", summary, astray.at, evidence, remedies=remedies)


def _position(rank: BlockedProcess) -> str:
    state, at = rank.state, f"at {format_location(rank.at)}"
    size = f" of {state.elements:,} elements" if state.elements is not None else ""
    if rank.collective:
        return f"is in {rank.collective}{size if rank.collective == state.collective else ''} {at}"
    if is_inside(rank.stack, "/torch/autograd/__init__.py", "backward"):
        return f"is in backward pass {state.backwards + 1:,} {at}"
    return f"is {at}" + (f", after {state.collective}{size}" if state.collective else "")


def _rank_evidence(rank: BlockedProcess) -> dict[str, Any]:
    state, at = rank.state, rank.at
    return {
        "rank": state.rank,
        "collective": rank.collective or state.collective,
        "collectives": state.collectives,
        "batches": state.batches,
        "backwards": state.backwards,
        "file": at and at.file,
        "line": at and at.line,
    }


def _rank_left_early(record: Record, hang: HangSnapshot | None = None) -> list[Finding]:
    """Blame a rank that ended with no error, after fewer batches than another that then waited for it or lost it."""
    crashes = [crash for crash in fatal_crashes(record) if rank_of(record, crash.process) is not None]
    if not all(map(lost_a_peer, crashes)):
        return []
    left = {each.process: each.stack for each in hang.ranks} if hang else {c.process: c.stack for c in crashes}
    done = {progress.process: progress for progress in record.of(Progress)}
    failed = {(each.node, each.child_pid) for each in record.of(ChildEnded)} | {each.process for each in crashes}
    finished = {each.process for each in record.of(RankFinished)} - left.keys() - failed
    gone = [joined for joined in record.of(RankJoined) if joined.process in finished]
    if not gone or not left:
        return []
    process, stack = next(iter(left.items()))
    at, ended = user_frame(stack), done.get(gone[0].process)
    in_loop = is_inside(stack, "/torch/autograd/__init__.py", "backward") or any("/nn/" in each.file for each in stack)
    after = f" after {ended.backwards:,} backward passes" if ended and ended.backwards else ""
    return [
        finding(
            "rank_mismatch",
            f"Rank {gone[0].rank} came to its end{after}, while rank {rank_of(record, process)} still needed it.",
            at,
            evidence={"ended_rank": gone[0].rank, "backwards": ended and ended.backwards},
            remedies=list(_EVEN_BATCHES) if in_loop else [Remedy("Make every rank call the same collectives", True)],
        )
    ]
