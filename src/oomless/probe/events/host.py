"""RAM, /dev/shm and descriptors as the launcher samples them, and what the job's processes know of their causes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .base import Event, Frame

# Files in the channel while a rehearsal runs.
SAMPLED = "host-sampled-{pid}"  # with which the launcher answers QueuesFilled
HELD = "host-held-{pid}"  # the bytes that the rehearsal itself holds in that process
WORKER_STATUS = "host-worker-{pid}"  # how many batches that worker has made, and whether it wants to make more
PASSING_FILES = "host-*"

MACHINE_FULL = "machine"  # the detail of a JobStopped that spared the machine on which a rehearsal ran
_LIBRARY_BYTES = 512 << 20


@dataclass
class HostLimits(Event):
    ram_bytes: int
    in_cgroup: bool  # the limit is a container's or a job's, not the machine's
    shm_bytes: int | None  # that were free when the job started
    throttles: bool = False  # at the limit the kernel slows the job down, and kills nothing: memory.high


@dataclass
class ProcessSample:
    pid: int
    parent: int
    name: str
    pss_bytes: int
    private_bytes: int


@dataclass
class HostSample(Event):
    """The job at one moment. Each peak is recorded, and ever fewer of the moments between."""

    pss_bytes: int
    file_bytes: int  # the part of the PSS that maps files
    shm_bytes: int
    unmapped_shm_bytes: int  # mostly batches in a queue: they take RAM, but are in no process's PSS
    shm_free_bytes: int | None
    available_bytes: int  # to the job, on this machine or in its cgroup
    descriptors: int  # of the process that is nearest to its limit
    descriptor_limit: int | None
    descriptors_pid: int
    processes: list[ProcessSample] = field(default_factory=list)  # the largest

    @property
    def needed_bytes(self) -> int:
        """The RAM that the job cannot do without. The kernel can drop mapped files, though not the code that runs."""
        return self.pss_bytes - max(self.file_bytes - _LIBRARY_BYTES, 0) + self.unmapped_shm_bytes


@dataclass
class OomKill(Event):
    """The kernel's count of OOM kills rose, in the job's cgroup if that keeps one."""

    gone: list[int] = field(default_factory=list)  # the job's processes that ended at that moment


@dataclass
class DatasetPart:
    """Something large that a loader hands to its workers. Sizes are estimated from a sample of its items."""

    path: str
    items: int | None
    object_bytes: int  # Python objects, which a forked worker copies as it reads them
    buffer_bytes: int  # arrays and strings of bytes, which only a spawned worker copies
    tensor_bytes: int  # on the host; spawning moves them to /dev/shm
    cuda_tensors: int
    site: Frame | None  # where the attribute is set


@dataclass
class WorkersStarting(Event):
    """A loader's first workers are about to start. It is written beforehand, since the job may not survive that."""

    loader: int
    method: str  # "fork", "spawn" or "forkserver"
    inherited_method: bool  # from a process that was itself spawned
    workers: int
    prefetch: int
    persistent: bool
    pins: bool
    site: Frame | None
    parts: list[DatasetPart] = field(default_factory=list)  # largest first
    object_bytes: int = 0  # of all parts, counting once what several of them refer to


@dataclass
class WorkersStarted(Event):
    """A loader's workers have started. Only a loader's first sets of workers are recorded."""

    loader: int
    pids: list[int]
    seconds: float
    pickled_bytes: int  # for one worker
    pickling_seconds: float  # for all


@dataclass
class BatchSeen(Event):
    """The largest batch from a loader's workers so far."""

    loader: int
    bytes: int
    tensors: int


@dataclass
class QueuesFilled(Event):
    """A rehearsal let a loader's workers prefetch, and waits for the launcher to take a sample."""

    loader: int
    missing_batches: int  # that it gave up waiting for, or never asked for


@dataclass
class HandOverFailed(Event):
    """A worker could not send a batch. The error is only printed, and the job then waits for ever."""

    type: str
    message: str


@dataclass
class LeakOwner:
    """A container that grows."""

    path: str
    site: Frame | None
    in_dataset: bool
    keeps_graphs: bool
    most_iterations: int | None  # after which it is full
    kind: Literal["figures", "cycle"] | None = None  # of one that no variable leads to
    items: int | None = None


@dataclass
class WorkerTrend(Event):
    """How a worker's memory changes with each batch. Its last such event counts."""

    batches: int
    copied_per_batch: int  # from the pages that it shared with its parent
    kept_per_batch: int
    keeper: LeakOwner | None = None
    sure: bool = True  # or else the worker has yet to show whether it goes on keeping that much


@dataclass
class GrowthRate:
    per_iteration: float = 0
    so_far: int = 0


@dataclass
class LoopTrend(Event):
    """How long a loop really is, and what its process keeps from each iteration. Its last such event counts."""

    loader: int  # 0 for a training loop with no DataLoader
    site: Frame | None
    trains: bool
    per_pass: int
    total: int  # over all passes
    heap: GrowthRate
    shm: GrowthRate
    descriptors: GrowthRate
    outlives_pass: bool | None  # None if no second pass has shown it
    keeper: LeakOwner | None = None
    sure: bool = True  # False if the rise may yet level off


@dataclass
class ContextOpened(Event):
    """A rank has a context on a GPU."""

    card: int
    site: Frame | None
    exact: bool  # otherwise it was only noticed at that line
    current_card: int


@dataclass
class WorkerUsedCuda(Event):
    site: Frame | None  # None while it unpickled what its parent sent
    parent: int


@dataclass
class CardUser:
    pid: int
    name: str | None
    bytes: int | None


@dataclass
class CardUse(Event):
    """What NVML says of a real GPU. It is written when others' use changes, and after an error."""

    card: int
    capacity_bytes: int
    used_bytes: int
    own_bytes: int | None  # None where NVML's process ids are not ours, as in many containers
    other_bytes: int | None
    others: list[CardUser] = field(default_factory=list)
