"""The times that the host ran out or would, and that a DataLoader's worker died."""

from __future__ import annotations

import re
from typing import cast

from ...probe.events.host import MACHINE_FULL, OomKill
from ...probe.events.job import JobEnded, JobStopped
from ...probe.events.process import Crash
from ...probe.events.ranks import ChildEnded
from ...probe.events.training import Progress
from ...record.model import Record
from ...sizes import GIB, format_size
from ..crashes import SIGKILL, fatal_crashes
from ..gaps import gap
from ..incident import Incident, by_mode, set_location
from ..model import Failure, Gap, Kind
from .errors import HostError, host_errors, lost_batches
from .usage import Demand, HostUsage, iterations_kept, usages
from .worker_pools import worker_pools

_BEFORE_ITS_ECHOES = 1.0  # seconds; a kill is noticed from outside after the errors that it causes
_SAME_KILL = 30.0  # seconds between the kernel's count rising and the job noticing a death
_NEARLY_FULL = 0.03  # of the limit, where the kernel keeps no count
_LAST_SHARE = 0.1  # of the limit: with less left at its last sign of life, a job that vanished has most likely run out
_OUTLIVED = 5.0  # seconds
_MOST_OF_MACHINE = 0.75
_IN_WORKER = re.compile(r"Caught \w+ in DataLoader worker process")
_RESOURCES = {
    "host_oom": "CPU RAM",
    "shared_memory": "shared memory (/dev/shm)",
    "file_descriptors": "open files",
}


def host_incidents(record: Record) -> list[Incident]:
    found, errors = usages(record), host_errors(record)
    incidents = [each for usage in found for each in _over_limits(record, usage)]
    kills = [each for usage in found if (each := _kill(record, usage, errors) or _kill_of_all(record, usage))]
    shortages = [each for error in errors if (each := _shortage(record, error, found))][:1]
    incidents += [each for each in kills + shortages if not _is_this_machines(record, each, found)]
    return incidents if kills or shortages else incidents + _worker_crashes(record, errors)


def machine_gaps(record: Record) -> list[Gap]:
    """Why this machine, and not the one that was asked about, ended a rehearsal."""
    found = usages(record)
    if not record.job.rehearsal or not found or any(_over_limits(record, usage) for usage in found):
        return []
    usage, errors = found[0], host_errors(record)
    ran_out = [_kill(record, usage, errors), *(_shortage(record, error, found) for error in errors)]
    if not _machine_stop(record) and not any(each and _is_this_machines(record, each, found) for each in ran_out):
        return []
    return [gap("machine_short_of_ram", held=format_size(usage.ram.measured), limit=format_size(usage.ram.limit))]


def _machine_stop(record: Record) -> JobStopped | None:
    return next((stop for stop in record.of(JobStopped) if (stop.reason, stop.detail) == ("host", MACHINE_FULL)), None)


def _is_this_machines(record: Record, incident: Incident, found: list[HostUsage]) -> bool:
    """Whether the larger host that --ram describes might have had room."""
    ram, failure = record.job.ram_bytes, incident.failure
    if failure.kind != "host_oom" or not ram or not found or ram <= found[0].limits.ram_bytes:
        return False
    return found[0].ram.measured + (failure.requested_bytes or 0) <= ram


def _verb(record: Record) -> str:
    return f"{by_mode(record, 'Runs', 'Ran')} out of"


def _failure_at(record: Record, kind: Kind, node: str, time: float) -> Failure:
    before = [each for each in record.of(Progress) if each.node == node and each.time <= time]
    if not before:
        return Failure(kind, "setup", node=node)
    phase, steps = before[-1].phase, before[-1].real_steps
    return Failure(kind, "train" if phase == "optimizer" else phase, step=steps, node=node)


def _over_limits(record: Record, usage: HostUsage) -> list[Incident]:
    if not record.job.rehearsal:
        return []
    demands: dict[Kind, Demand] = {
        "host_oom": usage.ram,
        "shared_memory": usage.shm,
        "file_descriptors": usage.descriptors,
    }
    over = [(kind, demand) for kind, demand in demands.items() if demand.is_over]
    # Where several would run out, the one that is overdrawn most does so first.
    over.sort(key=lambda each: -each[1].projected / (each[1].limit or 1))
    incidents = [_overdrawn(record, usage, *each) for each in over[:1]]
    stop, limit = _machine_stop(record), usage.ram.limit or 0
    if not incidents and stop and limit <= usage.limits.ram_bytes and usage.ram.measured >= limit * _MOST_OF_MACHINE:
        failure = _failure_at(record, "host_oom", usage.node, stop.time)
        failure.capacity_bytes, failure.allocated_bytes, failure.projected = limit, usage.ram.measured, True
        held = f"{format_size(usage.ram.measured)} of {format_size(limit)}"
        incidents.append(Incident(stop.time, failure, f"Runs out of CPU RAM: it was stopped at {held}, still rising"))
    return incidents


def _overdrawn(record: Record, usage: HostUsage, kind: Kind, demand: Demand) -> Incident:
    limit = demand.limit or 0
    first = next((each for each in usage.samples if kind == "host_oom" and each.needed_bytes > limit), None)
    time = (first or usage.samples[-1]).time
    failure = _failure_at(record, kind, usage.node, (first or usage.peak).time)
    failure.projected = first is None
    show = "{:,}".format if kind == "file_descriptors" else format_size
    if kind != "file_descriptors":
        failure.capacity_bytes, failure.allocated_bytes = limit, demand.projected
    stopped = any(stop.reason == "host" for stop in record.of(JobStopped))
    amounts = f"it needs {'at least ' if stopped else ''}{show(demand.projected)} of {show(limit)}"
    when = "" if first else _place_in_loop(usage, demand, failure)
    return Incident(time, failure, f"Runs out of {_RESOURCES[kind]}{when}: {amounts}", certain=True)


def _place_in_loop(usage: HostUsage, demand: Demand, failure: Failure) -> str:
    """If one loop's growth is what overdraws it, point the failure at that loop, and say when."""
    figures = {"host_oom": ("heap", "shm"), "shared_memory": ("shm",), "file_descriptors": ("descriptors",)}
    rated = [(sum(getattr(loop, name).per_iteration for name in figures[failure.kind]), loop) for loop in usage.loops]
    rate, loop = max(rated, key=lambda each: each[0] * iterations_kept(each[1]), default=(0, None))
    added = demand.projected - demand.measured
    failure.step = None
    if loop is None or not rate or sum(each * iterations_kept(one) for each, one in rated) * usage.scale < added / 2:
        return ""
    length = iterations_kept(loop)
    at = max(int(length * ((demand.limit or 0) - demand.measured) / max(added, 1)), 1)
    at = int(float(f"{at:.2g}"))
    failure.phase, failure.step = ("train", at) if loop.trains else ("validation", None)
    set_location(failure, [loop.site] if loop.site else [])
    return f" near {'step' if loop.trains else 'validation batch'} {at:,} of {length:,}"


def _kill(record: Record, usage: HostUsage, errors: list[HostError]) -> Incident | None:
    """Find a kill for lack of RAM.

    SIGKILL gives no reason, so it takes the kernel's count, or memory that was all but gone.
    """
    node = usage.node
    endings = [each for each in record.of(JobEnded) if each.node == node]
    ends: list[JobEnded | ChildEnded] = [*endings, *record.of(ChildEnded)]
    killed = (-SIGKILL, 128 + SIGKILL)
    deaths = [
        each.time for each in ends if each.status in killed and each.node == node and not record.is_aftermath(each)
    ]
    told = [each for each in errors if each.process[0] == node and (each.is_kill or each.pattern.name == "worker_exit")]
    deaths += [error.time for error in told]
    times, gone = [], []
    for kill in record.of(OomKill):
        related = [death for death in deaths if abs(death - kill.time) < _SAME_KILL]
        if kill.node == node and (related or (kill.gone and all(each.status for each in endings))):
            times += [kill.time, *related]
            gone += kill.gone
    for death in deaths if not times else []:
        last = [sample for sample in usage.samples if death - _SAME_KILL < sample.time <= death][-1:]
        times += [death for sample in last if sample.available_bytes < usage.limits.ram_bytes * _NEARLY_FULL]
    if not times:
        return None
    failure = _failure_at(record, "host_oom", node, min(times))
    failure.capacity_bytes, failure.allocated_bytes = usage.limits.ram_bytes, usage.ram.measured
    for error in told[:1]:
        set_location(failure, error.stack).message = error.text
    limit = (
        f"{'its cgroup allows' if usage.limits.in_cgroup else 'the machine has'} {format_size(usage.limits.ram_bytes)}"
    )
    headline = f"{_verb(record)} CPU RAM and {by_mode(record, 'is', 'was')} killed: {limit}"
    return Incident(min(times) - _BEFORE_ITS_ECHOES, failure, headline, (node, gone[0]) if gone else None, certain=True)


def _kill_of_all(record: Record, usage: HostUsage) -> Incident | None:
    """Find a kill that took oomless too, as Kubernetes and Slurm's OOMKillStep do. Nobody is left to record it."""
    if usage.node not in record.cut_off or not usage.samples:
        return None
    status, last, limit = record.cut_off[usage.node], usage.samples[-1], usage.limits.ram_bytes
    end, left = max(last.time, status.time if status else 0), last.available_bytes
    if status and status.available_bytes is not None and status.time >= last.time:
        left = status.available_bytes - 2 * status.fallen_bytes
    went_on = any(event.node == usage.node and event.time > end + _OUTLIVED for event in record.events)
    if left > limit * _LAST_SHARE or went_on:
        return None
    failure = _failure_at(record, "host_oom", usage.node, end)
    failure.capacity_bytes, failure.allocated_bytes = limit, usage.ram.measured
    headline = (
        f"Most likely ran out of CPU RAM and was killed, oomless with it: the record breaks off with "
        f"{format_size(usage.ram.measured)} held, of {format_size(limit)}"
    )
    return Incident(end, failure, headline, certain=True)


def _shortage(record: Record, error: HostError, found: list[HostUsage]) -> Incident | None:
    kind = error.pattern.kind
    usage = next((each for each in found if each.node == error.process[0]), None)
    if kind not in _RESOURCES or error.is_kill or (usage and _had_shared_memory(error, usage)):
        return None
    failure = _failure_at(record, cast(Kind, kind), error.process[0], error.time)
    failure.phase, failure.message, failure.requested_bytes = (
        error.phase or failure.phase,
        error.text,
        error.requested_bytes,
    )
    if usage and kind != "file_descriptors":
        demand = usage.ram if kind == "host_oom" else usage.shm
        failure.capacity_bytes, failure.allocated_bytes = demand.limit, demand.measured
    headline = f"{_verb(record)} {_RESOURCES[kind]}"
    if failure.requested_bytes:
        headline += f", asking for {format_size(failure.requested_bytes)} at once"
    return Incident(error.time, set_location(failure, error.stack), headline, error.process, certain=True)


def _had_shared_memory(error: HostError, usage: HostUsage) -> bool:
    """Whether /dev/shm had room at the time of the error. A bus error also comes from a mapped file that shrank."""
    frees = [sample.shm_free_bytes for sample in usage.samples if sample.shm_free_bytes is not None]
    batches = [pool.queued_bytes for pool in usage.pools]
    roomy = bool(frees) and min(frees) > 8 * GIB + 2 * sum(batches)
    return roomy and error.pattern.kind == "shared_memory" and error.is_bus_error


def _worker_crashes(record: Record, errors: list[HostError]) -> list[Incident]:
    """Find a worker's crash, if it is the first error: workers also die when their job does."""
    verb = by_mode(record, "fails", "failed")
    for lost in lost_batches(record)[:1]:
        failure = _failure_at(record, "worker_crash", lost.node, lost.time)
        failure.message = f"{lost.type}: {lost.message}"
        return [Incident(lost.time, failure, f"A DataLoader worker {verb} to send its batch", lost.process)]
    crash = next(iter(fatal_crashes(record)), None)
    if crash is None or not _is_workers(record, crash, errors):
        return []
    failure = Failure("worker_crash", crash.phase, message=f"{crash.type}: {crash.message}", step=crash.step)
    headline = f"A DataLoader worker {verb}"
    if re.search(r"CUDA (error: )?out of memory", crash.message):
        failure.kind, headline = "gpu_oom", f"{_verb(record)} GPU memory in a DataLoader worker"
    elif ending := re.search(r"is killed by signal: ([\w -]+)", crash.message):
        headline += f" with a signal ({ending[1].strip()}), and nothing points to memory"
    return [Incident(crash.time, set_location(failure, crash.stack), headline, crash.process)]


def _is_workers(record: Record, crash: Crash, errors: list[HostError]) -> bool:
    if _IN_WORKER.search(crash.message) or any(crash.pid in pool.pids for pool in worker_pools(record)):
        return True
    told = any(
        (each.time, each.process) == (crash.time, crash.process)
        and (each.pattern.kind == "worker_crash" or "worker (pid" in each.text)
        for each in errors
    )
    return told and not re.search("Terminated|forked subprocess", crash.message)
