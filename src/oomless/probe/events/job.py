"""What the launcher knows of the job as a whole."""

from __future__ import annotations

from dataclasses import dataclass, field

from .base import Event


@dataclass(frozen=True)
class Speeds:
    """A GPU's data sheet: dense FLOP/s with sums in float32, and bytes a second in one direction."""

    fp32: float
    tf32: float
    half: float
    memory: float
    nvlink: float | None
    host: float
    watts: float
    multiprocessors: int


@dataclass
class CardInfo:
    name: str
    capacity_bytes: int
    architecture: str | None = None  # such as "sm_86"
    estimated: bool = False
    speeds: Speeds | None = None
    context_bytes: int | None = None

    @property
    def capability(self) -> tuple[int, int]:
        number = (self.architecture or "").rpartition("_")[2]
        return divmod(int(number) if number.isdecimal() else 0, 10)


@dataclass
class JobStarted(Event):
    command: list[str]
    folder: str
    rehearsal: bool
    cards: list[CardInfo] = field(default_factory=list)
    spec: str | None = None  # as given to --gpu
    ram_bytes: int | None = None  # as given to --ram
    full: bool = False
    resumes: bool = False  # the command of --then
    method: list[str] = field(default_factory=list)
    plan: dict[str, bool] = field(default_factory=dict)  # each fix, and whether it keeps results
    assumed: list[str] = field(default_factory=list)  # as given to --assume


@dataclass
class JobStopped(Event):
    """oomless ended the job. Whatever its processes record after this is aftermath."""

    reason: str  # "time", "scratch", "interrupt", "stall", "host", "ranks" or "answered"
    detail: str = ""


@dataclass
class RanElsewhere(Event):
    """The command hands its work to processes that do not descend from it."""

    program: str | None  # such as "srun"
    heard: bool  # events have come from them


@dataclass
class DriverSilent(Event):
    """A call of NVML has not returned."""

    seconds: float


@dataclass
class RetryTimedOut(Event):
    """A rehearsal with fewer cuts was tried after this one, and did not get far enough to tell more."""


@dataclass
class JobEnded(Event):
    status: int  # negative for a signal
    output_tail: str = ""
    refused_connections: list[str] = field(default_factory=list)
    reached_services: list[str] = field(default_factory=list)  # on loopback, and not the job's own


@dataclass
class CardOverhead(Event):
    """The most that contexts and libraries have held on a virtual GPU at once."""

    card: int
    overhead_bytes: int
    contexts: int
    communicators: int = 0  # of NCCL, in one process


@dataclass
class CapacityRead(Event):
    """The job asked how large its GPU is, so it may do otherwise on another."""


@dataclass
class CardDenied(Event):
    """A context or a library's buffer did not fit on a virtual GPU."""

    job_pid: int
    card: int
    what: str
    requested_bytes: int
    free_bytes: int
    at: float


@dataclass
class CallRefused(Event):
    symbol: str
    reason: str
