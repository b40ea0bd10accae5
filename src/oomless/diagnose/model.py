"""What a report holds. `report.json` is these classes, field for field. An unknown figure is None, never zero."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Verdict = Literal["ok", "fails", "unsure"]
Origin = Literal["check", "run", "fit", "compare", "log", "snapshot", "pid"]
Kind = Literal[
    "gpu_oom", "host_oom", "shared_memory", "file_descriptors", "worker_crash", "collective_timeout", "hang",
    "not_memory",
]  # fmt: skip
HOST_KINDS: tuple[Kind, ...] = ("host_oom", "shared_memory", "file_descriptors")  # the host ran out of something
Bound = Literal["gpu", "loader", "python", "communication"]
Cause = Literal[
    "too_large", "single_huge_request", "large_sample", "fragmentation", "other_process", "optimizer_state",
    "checkpoint_load", "validation", "eval_keeps_graph", "growing_memory", "swallowed_oom", "worker_cuda_context",
    "stray_context", "worker_memory", "slow_worker_start", "shm_too_small", "fd_limit", "hang_after_oom",
    "worker_stuck", "rank_mismatch", "host_growth", "memory_fraction",
]  # fmt: skip

PHASES = ("setup", "resume", "train", "optimizer", "validation", "inference", "save")
# What a GPU's memory is split into, from the bottom of a chart to its top.
CATEGORIES = (
    "other_processes", "contexts", "parameters", "gradients", "optimizer_state", "garbage", "other_tensors",
    "kv_cache", "activations", "logits", "cudnn_trials", "fragmentation",
)  # fmt: skip


@dataclass
class Location:
    file: str
    line: int
    function: str | None = None
    source: str | None = None


@dataclass(frozen=True)
class Remedy:
    summary: str
    same_results: bool
    fix: str | None = None  # the key of the plan with which `oomless fit` does it, where the summary says so
    frees_bytes: int | None = None  # an estimate, from what held the memory


@dataclass(frozen=True)
class Gap:
    """A reason for doubt. `diagnose/gaps.py` has every code."""

    code: str
    summary: str
    file: str | None = None
    line: int | None = None
    blocks_ok: bool = True
    assumed: bool = False  # it would block, but --assume accepts it


@dataclass
class Coverage:
    """Of the job's optimizer steps."""

    steps_run: int
    steps_total: int | None  # None where the job has no known end


@dataclass
class Finding:
    cause: Cause
    summary: str
    file: str | None = None
    line: int | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    remedies: list[Remedy] = field(default_factory=list)
    source: str | None = None  # the text of that line
    details: list[str] = field(default_factory=list)  # the evidence in words, one short line each


@dataclass
class Failure:
    kind: Kind
    phase: str | None = None
    requested_bytes: int | None = None
    capacity_bytes: int | None = None
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None  # includes the allocated bytes
    free_bytes: int | None = None
    gpu: int | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    message: str | None = None  # the job's own error, which may span lines
    step: int | None = None  # training steps finished before it
    rank: int | None = None
    node: str | None = None
    projected: bool = False  # foreseen from a trend, not met


@dataclass
class GpuSample:
    seconds: float
    phase: str | None
    categories: dict[str, int]  # bytes by name in CATEGORIES; what is missing is unknown
    step: int | None = None  # of the job, with those that a rehearsal skipped


@dataclass
class Gpu:
    index: int
    capacity_bytes: int | None = None
    peak_allocated_bytes: int | None = None
    peak_reserved_bytes: int | None = None
    name: str | None = None
    node: str | None = None
    overhead_bytes: int | None = None  # contexts, and what libraries hold outside PyTorch's allocator
    phases: dict[str, int] = field(default_factory=dict)  # the peak of allocated bytes in each phase
    needed_bytes: int | None = None  # if the job fails: its whole peak on a GPU with room, overhead included
    needed_is_lower_bound: bool = False  # the job was not followed to its end with room, or has no bound
    needed_by_phase: dict[str, int] = field(default_factory=dict)  # likewise with the overhead
    headroom_bytes: int | None = None  # capacity less overhead and the allocated peak
    margin_bytes: int | None = None  # the headroom that "ok" asks for
    breakdown: dict[str, int] = field(default_factory=dict)  # by CATEGORIES, at the failure or else the peak
    timeline: list[GpuSample] = field(default_factory=list)
    timeline_unit: Literal["seconds", "events"] = "seconds"  # an old snapshot has no clock
    final_reserved_bytes: int | None = None  # in a snapshot, at its dump
    model_state: dict[str, int] = field(default_factory=dict)  # parameters, gradients and optimizer state at a step
    one_step: list[tuple[str, int]] = field(default_factory=list)  # through an early step: its stage, and the bytes


@dataclass
class HostProcess:
    pid: int
    role: str  # such as "main", "rank 1" or "worker 0 of rank 1"
    peak_pss_bytes: int | None = None
    node: str | None = None
    timeline: list[tuple[float, int]] = field(default_factory=list)  # seconds, PSS


@dataclass
class Host:
    peak_pss_bytes: int | None = None  # of the whole job, so in a rehearsal the projection
    measured_pss_bytes: int | None = None
    needed_bytes: int | None = None  # what must fit in RAM: with queued batches, and without mapped data files
    projected_pss_bytes: int | None = None  # for the whole job, where a rehearsal ran part of it
    limit_bytes: int | None = None
    peak_shm_bytes: int | None = None
    projected_shm_bytes: int | None = None
    shm_limit_bytes: int | None = None
    peak_descriptors: int | None = None
    projected_descriptors: int | None = None
    descriptor_limit: int | None = None
    processes: list[HostProcess] = field(default_factory=list)


@dataclass
class Holder:
    """GPU memory that was alive at the failure or the peak, by what made or keeps it."""

    bytes: int
    category: str | None = None
    name: str | None = None  # the variable or attribute that keeps it, such as `self.history[12]`
    module: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    gpu: int | None = None


@dataclass
class WaitingThread:
    process: str  # as in HostProcess.role
    pid: int
    thread: str
    waits_for: str | None = None  # in words
    stack: list[Location] = field(default_factory=list)  # innermost first
    at: Location | None = None  # the innermost frame in the user's code


@dataclass
class SyntheticShape:
    """A tensor whose size depended on synthetic values."""

    operator: str
    shape: list[int]
    file: str | None = None
    line: int | None = None
    source: str | None = None


@dataclass
class Time:
    """How long the job would take, without its start-up. A step is one iteration of the loop that runs the model."""

    step_seconds: float
    low: float
    high: float
    bound_by: Bound
    total_seconds: float | None = None  # None where the job's length is unknown
    total_low: float | None = None
    total_high: float | None = None
    steps: int | None = None
    validation_seconds: float | None = None  # its part of the total
    data_wait: float = 0.0  # the share of a step that goes on waiting for batches
    workers: int | None = None  # of the loader that holds the step up most
    workers_to_feed: int | None = None  # with which the step would not wait, given a core for each
    opaque_share: float = 0.0  # of the kernels, whose work is guessed


@dataclass
class Comparison:
    """One SPEC of `oomless compare`."""

    gpu: str  # as it was given
    verdict: Verdict
    headline: str
    needed_bytes: int | None = None  # on its fullest GPU, overhead included, whether or not it fits
    needed_is_lower_bound: bool = False
    capacity_bytes: int | None = None
    step_seconds: float | None = None
    total_seconds: float | None = None
    cost: float | None = None  # in the currency of the price
    time: Time | None = None
    record: str | None = None  # the folder of its own report


@dataclass
class Option:
    """One change that `oomless fit` rehearsed."""

    summary: str
    verdict: Verdict
    peak_bytes: int | None  # on its fullest GPU, overhead included. Where it ran out, a lower bound
    slowdown: float | None  # the job's time with it, over its time as it is on a GPU with room
    same_results: bool
    chosen: bool = False
    plan_file: str | None = None  # of one that fits


@dataclass
class FitSummary:
    """What `oomless fit` found."""

    rehearsals: int
    plan_file: str | None = None
    rehearsed: bool = False  # that very plan, and it came out ok
    batch: int | None = None
    accumulate: int | None = None
    ignored_argument: str | None = None  # "batch" or "accumulate"
    gpu_short_bytes: int | None = None  # when nothing fits, how far off it is, margin included
    ram_short_bytes: int | None = None
    smallest_card: str | None = None


@dataclass
class Report:
    """The answer, with its evidence. Only `verdict.conclude` sets `verdict`, `not_reached` and `unsure_because`."""

    verdict: Verdict = field(default="unsure", init=False)
    headline: str  # one sentence that answers the question
    origin: Origin
    failure: Failure | None = None
    findings: list[Finding] = field(default_factory=list)  # most important first
    gpus: list[Gpu] = field(default_factory=list)
    host: Host = field(default_factory=Host)
    gaps: list[Gap] = field(default_factory=list)
    not_reached: list[str] = field(default_factory=list, init=False)
    unsure_because: list[str] = field(default_factory=list, init=False)
    notes: list[str] = field(default_factory=list)  # worth a line on the screen
    method: list[str] = field(default_factory=list)  # how it was rehearsed and what was substituted; not on the screen
    next_commands: list[str] = field(default_factory=list)  # oomless commands to try, quoted for a shell
    command: list[str] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)  # largest first
    threads: list[WaitingThread] = field(default_factory=list)
    invented_shapes: list[SyntheticShape] = field(default_factory=list)
    plan: list[Remedy] = field(default_factory=list)  # the fixes that were in force
    search: FitSummary | None = None
    coverage: Coverage | None = None  # of a rehearsal
    smallest_gpu: str | None = None  # for a job that runs out: a common GPU that would do, as a SPEC
    time: Time | None = None
    comparison: list[Comparison] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)  # those that fit first, and of them the fastest
    allocations: list[Holder] = field(default_factory=list)  # the fullest census by module and line; they add up
    schema: int = 1

    def __post_init__(self) -> None:
        self.folder: Path | None = None  # that holds its report.json; no field of that file

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.headline}>"

    def __str__(self) -> str:
        """The report as the command prints it."""
        return _display().as_text(self)

    def _repr_html_(self) -> str:
        return _display().as_embedded_html(self)

    def to_json(self) -> str:
        """The text of report.json."""
        return _display().to_json(self)


def _display() -> Any:
    """The one import from a higher layer. It lets a report show itself, and nothing here depends on it."""
    from ..report import display

    return display
