"""The job at the moment when it stood still: who each process is, and what it waits for."""

from __future__ import annotations

import collections
import dataclasses
from dataclasses import dataclass

from ..probe.events.base import Frame, user_frame
from ..probe.events.job import JobEnded
from ..probe.events.process import Crash
from ..probe.events.stall import COLLECTIVE_TIMEOUT, ProcessState, StacksTaken, Stalled, StallEnded
from ..probe.events.training import Progress
from ..probe.heartbeat import COLLECTIVE_NAMES, POINT_TO_POINT
from ..record.model import Record
from .crashes import fatal_crashes, lost_a_peer
from .facts import fact, rank_of
from .model import Location, WaitingThread

_STOPPED = ("stopped", "tracing-stop")
_TRANSFERS = (".to(", ".cuda(", ".cpu(", ".tolist(", ".numpy(")
# What a thread waits for, by a file and a function on its stack. The first that matches counts.
_WAITS = (
    ("/parallel_apply.py", "parallel_apply", "waits for its DataParallel replicas"),
    ("/torch/autograd/__init__.py", "backward", "is in the backward pass"),
    ("/distributed_c10d.py", "init_process_group", "waits for the other ranks to join"),
    ("/distributed_c10d.py", "destroy_process_group", "waits for the other ranks to leave"),
    ("/threading.py", "_shutdown", "waits for its other threads before it exits"),
    ("/queue.py", "get", "waits for an item of a queue"),
    ("/queues.py", "get", "waits for an item of a queue"),
    ("/queue.py", "put", "waits for room in a queue"),
    ("/threading.py", "join", "waits for a thread to end"),
    ("/multiprocessing/process.py", "join", "waits for a process to end"),
    ("/subprocess.py", "wait", "waits for a process to end"),
    ("/threading.py", "wait", "waits for another thread"),
    ("/socket.py", "readinto", "waits for the network"),
)


@dataclass
class BlockedProcess:
    """A process of a job that hangs."""

    node: str
    state: ProcessState
    owner: BlockedProcess | None = None  # of a DataLoader worker: the process that it loads for

    @property
    def process(self) -> tuple[str, int]:
        return self.node, self.state.pid

    @property
    def stack(self) -> list[Frame]:
        """The stack of its main thread. A forked worker's goes on into the frames of its parent, which are cut off."""
        stack = self.state.threads[0] if self.state.threads else []
        depth = next((n for n, frame in enumerate(stack) if frame.function == "_worker_loop"), len(stack))
        return stack[: depth + 1]

    @property
    def at(self) -> Frame | None:
        return user_frame(self.stack) if not self.is_worker or any(each.user for each in self.stack) else None

    @property
    def is_worker(self) -> bool:
        return self.state.worker is not None or is_inside(self.stack, "/worker.py", "_worker_loop")

    @property
    def is_stuck_worker(self) -> bool:
        """Whether it is a worker that does something other than wait for its next task."""
        if not self.is_worker or self.state.doing == "loading" or self.state.status in _STOPPED:
            return self.is_worker
        return len(self.stack) > 1 and not self.stack[-2].file.endswith("/multiprocessing/queues.py")

    @property
    def waits_for_batch(self) -> bool:
        by_stack = any(is_inside(stack, "/dataloader.py", "_get_data") for stack in self.state.threads)
        return self.state.doing == "waiting for a batch" or by_stack

    @property
    def is_starting_workers(self) -> bool:
        return self.state.doing == "starting workers" or is_inside(self.stack, "/dataloader.py", "_get_iterator")

    @property
    def collective(self) -> str | None:
        """The name of the collective that it is inside."""
        names = [each.function for each in self.stack if each.file.endswith("/distributed_c10d.py")]
        return next((name for name in reversed(names) if name in COLLECTIVE_NAMES), None)

    @property
    def waits_for_ranks(self) -> bool:
        """Whether it is in a call that cannot return without the other ranks.

        NCCL's calls return at once, and the wait comes where the GPU is next read or copied to. CUDA spins meanwhile.
        """
        source = self.at.source if self.at else ""
        is_own_wait = any(each.file.endswith(("/threading.py", "/subprocess.py")) for each in self.stack[:1])
        reads = not is_own_wait and any(word in source for word in (".item()", "synchronize(", ".wait()"))
        may_read = self.state.in_native_call or (self.state.busy and any(word in source for word in _TRANSFERS))
        in_library = any("/torch/distributed/" in each.file or "/nn/parallel/" in each.file for each in self.stack[:4])
        return reads or may_read or in_library or is_inside(self.stack, "/torch/autograd/__init__.py", "backward")

    @property
    def is_in_a_step(self) -> bool:
        return any(each.function in ("forward", "backward", "_call_impl", "training_step") for each in self.stack)

    @property
    def role(self) -> str:
        state = self.state
        if self.is_worker:
            name = "a worker" if state.worker is None else f"worker {state.worker}"
            return f"{name} of {self.owner.role}" if self.owner and self.owner.state.rank is not None else name
        if state.rank is not None:
            return f"rank {state.rank}"
        return "main" if self.owner is None or state.batches or state.backwards else f"process {state.pid}"

    @property
    def sample(self) -> str:
        if self.state.sample is not None:
            return f"sample {self.state.sample}"
        start = self.state.batch_start
        return "a batch" if start is None else f"the batch that starts with sample {start}"


@dataclass
class HangSnapshot:
    time: float
    processes: list[BlockedProcess]
    seconds: float | None = None  # without progress, if the stall clock saw it
    timeout: str | None = None  # the message, if one of the job's own timeouts fired

    @property
    def ranks(self) -> list[BlockedProcess]:
        ranks = [each for each in self.processes if each.state.rank is not None and not each.is_worker]
        return sorted(ranks, key=lambda each: each.state.rank or 0)

    @property
    def stuck_workers(self) -> list[BlockedProcess]:
        return [each for each in self.processes if each.is_stuck_worker and each.owner and each.owner.waits_for_batch]

    @property
    def astray(self) -> BlockedProcess | None:
        """The rank that is in a collective elsewhere, while the others are in a step or all at one other line."""
        places = collections.Counter((each.at.file, each.at.line) for each in self.ranks if each.at)
        outside = [each for each in self.ranks if each.at and not each.is_in_a_step]
        if len(outside) == len(self.ranks) > 2 and len(places) == 2:
            outside = [each for each in outside if each.at and places[each.at.file, each.at.line] == 1]
        return outside[0] if 0 < 2 * len(outside) <= len(self.ranks) and outside[0].collective else None

    @property
    def laggard(self) -> BlockedProcess | None:
        """The rank that is behind, and at work of its own. On GPUs the others run ahead until they read a result."""

        def reached(rank: BlockedProcess) -> tuple[int, int]:
            return rank.state.backwards, 0 if rank.state.collective in POINT_TO_POINT else rank.state.collectives

        counted = [each for each in self.ranks if each.state.name]  # of a rank that is gone only its error is known
        behind = [each for each in counted if reached(each) < max(map(reached, counted)) and each.at]
        return min((each for each in behind if not each.waits_for_ranks), key=reached, default=None)

    @property
    def is_collective_timeout(self) -> bool:
        return bool(self.timeout and COLLECTIVE_TIMEOUT.search(self.timeout))


def is_inside(stack: list[Frame], file: str, function: str) -> bool:
    return any(frame.function == function and frame.file.endswith(file) for frame in stack)


@fact
def hang_snapshot(record: Record) -> HangSnapshot | None:
    """Where each process waited. None if the job never stalled, or went on afterwards."""
    failed = not record.of(JobEnded) or any(ended.status for ended in record.of(JobEnded))
    timeouts = [each for each in record.of(StacksTaken) if each.timeout and failed]
    stalls = list({each.node: each for each in record.of(Stalled) if not _went_on(record, each)}.values())
    looks: list[Stalled | StacksTaken] = [*stalls, *timeouts]
    if not looks:
        return None
    first_looks = {each.node: each for each in reversed(looks)}
    processes = [
        blocked for look in first_looks.values() for blocked in blocked_processes(record, look.node, look.processes)
    ]
    if not stalls:
        processes = _as_they_crashed(record, processes)
    seconds = min((stall.seconds for stall in stalls), default=None)
    return HangSnapshot(min(each.time for each in looks), processes, seconds, timeouts[0].timeout if timeouts else None)


def _went_on(record: Record, stall: Stalled) -> bool:
    if any(each.node == stall.node and each.time >= stall.time for each in record.of(StallEnded)):
        return True
    if any(each.node == stall.node and not (each.status or record.is_aftermath(each)) for each in record.of(JobEnded)):
        return True
    # An error of its own, at another line than it stalled at.
    lines = {
        (state.pid, at.file, at.line)
        for state in stall.processes
        if state.threads and (at := user_frame(state.threads[0]))
    }
    return any(
        (crash.pid, at.file, at.line) not in lines
        for crash in fatal_crashes(record)
        if crash.node == stall.node and crash.time > stall.time and not lost_a_peer(crash)
        if (at := user_frame(crash.stack)) and at.user
    )


def blocked_processes(record: Record | None, node: str, states: list[ProcessState]) -> list[BlockedProcess]:
    processes = {state.pid: BlockedProcess(node, dataclasses.replace(state)) for state in states}
    for blocked in processes.values():
        if record and (rank := rank_of(record, blocked.process)) is not None:
            blocked.state.rank = rank
        parent = processes.get(blocked.state.parent)
        if parent and is_inside(parent.stack[:3], "/forkserver.py", "main"):
            parent = processes.get(parent.state.parent)
        if parent and parent is not blocked and parent.state.threads and not parent.is_worker:
            blocked.owner = parent
    return list(processes.values())


def _as_they_crashed(record: Record, processes: list[BlockedProcess]) -> list[BlockedProcess]:
    """Take the stacks of crashed processes from their errors.

    A process whose timeout fired has left the line where it waited, or is gone. Its error still has that line.
    """
    by_process = {blocked.process: blocked for blocked in processes}
    crashes: dict[tuple[str, int], Crash] = {each.process: each for each in reversed(fatal_crashes(record))}
    for process, crash in crashes.items():
        if process not in by_process:
            state = ProcessState(crash.pid, 0, "", rank=rank_of(record, process))
            for progress in record.of(Progress):
                if progress.process == process:
                    state.batches, state.backwards = progress.batches, progress.backwards
            by_process[process] = BlockedProcess(crash.node, state)
        by_process[process].state.threads = [crash.stack]
    return list(by_process.values())


def waiting_threads(processes: list[BlockedProcess]) -> list[WaitingThread]:
    """List the threads that wait, those in the user's code first."""
    threads = []
    for blocked in sorted(processes, key=lambda each: not each.is_stuck_worker):
        stacks = [blocked.stack, *blocked.state.threads[1:]]
        for number, stack in enumerate(stacks):
            if stack or blocked.is_stuck_worker:
                at = next((frame for frame in stack if frame.user), None)
                name = _thread_name(stack) if number else "MainThread"
                what = _main_waits_for(blocked, processes) if not number else None
                threads.append(
                    WaitingThread(
                        blocked.role,
                        blocked.state.pid,
                        name,
                        what or _waits_for(stack),
                        [_location(frame) for frame in stack],
                        _location(at) if at else None,
                    )
                )
    return sorted(threads, key=lambda thread: thread.at is None)


def _main_waits_for(blocked: BlockedProcess, processes: list[BlockedProcess]) -> str | None:
    state = blocked.state
    if state.status in _STOPPED:
        return "is stopped by a signal or a debugger"
    if state.doing == "loading":
        return f"is loading {blocked.sample}" + (", and waits for a disk" if state.status == "disk-sleep" else "")
    if blocked.is_worker:
        return None if blocked.is_stuck_worker else "is idle"
    if blocked.is_starting_workers:
        return "is starting its DataLoader workers"
    if blocked.waits_for_batch:
        stuck = [each.role for each in processes if each.owner is blocked and each.is_stuck_worker]
        return f"waits for a batch from {' and '.join(stuck[:2]) or 'its workers'}"
    if blocked.collective:
        return f"waits for the other ranks in {blocked.collective}"
    spins = (
        "spins in native code, as in a wait for the GPU" if state.in_native_call else "uses the CPU without moving on"
    )
    return _waits_for(blocked.stack) or (spins if state.busy else None)


def _waits_for(stack: list[Frame]) -> str | None:
    """Say what a thread waits for. Only what was called from the user's innermost line counts."""
    depth = next((number for number, frame in enumerate(stack) if frame.user), len(stack))
    return next((words for file, function, words in _WAITS if is_inside(stack[:depth], file, function)), None)


def _thread_name(stack: list[Frame]) -> str:
    """Name a thread by its stack.

    faulthandler knows no names, so the function that the thread was started with stands for one.
    """
    if is_inside(stack, "/parallel_apply.py", "_worker"):
        return "replica"
    target = next((frame for frame in reversed(stack) if not frame.file.endswith("/threading.py")), None)
    return f"thread {target.function}" if target else "thread"


def _location(frame: Frame) -> Location:
    return Location(frame.file, frame.line, frame.function, frame.source or None)
