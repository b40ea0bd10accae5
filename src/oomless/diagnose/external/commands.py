"""The oomless commands that would tell more than a log or a snapshot can."""

from __future__ import annotations

import shlex

from ...record.frames import ExternalFrame
from ...sizes import GIB
from ...virtual.catalog import gpus_of_capacity
from ..advice.traits import JobTraits
from ..model import Report

# oomless runs a command that ends, on Linux. It rehearses only NVIDIA's GPUs, and only what the job itself holds.
_RUNS = "linux !serving !image_app !ipython !notebook_limit !kernel_died"
_REHEARSES = "gpu_oom nvidia !other_process !memory_fraction"


def next_commands(report: Report, traits: JobTraits, frames: tuple[ExternalFrame, ...] = ()) -> list[str]:
    """Also adds the notes that the commands need."""
    command, failure = _command(report, frames), report.failure
    if not traits.hold(_RUNS) or (traits.hold("not_memory") and report.verdict == "fails"):
        return []
    if traits.hold("collective_timeout|hang"):
        return [f"oomless run --stall-after 120 -- {command}"]
    if not (failure and (failure.capacity_bytes or 0) >= GIB and traits.hold(_REHEARSES)):
        return [f"oomless run -- {command}"]
    if traits.hold("too_large !weights !state_dict !inference"):
        report.notes.append("One message cannot tell a job that is too large from one that leaks. A rehearsal can.")
    gpu = _gpu(report)
    return [f"oomless {verb} --gpu {gpu} -- {command}" for verb in ("check", "fit")]


def _gpu(report: Report) -> str:
    """The likeliest GPU of that capacity. Its architecture matters, so a note names the others that it may be."""
    capacity = (report.failure and report.failure.capacity_bytes) or 0
    gpus = gpus_of_capacity(capacity)
    if not gpus:
        size = f"{capacity / GIB:.2f}".rstrip("0").rstrip(".") + "GiB"
        report.notes.append(f"No known GPU has {size}. Add its compute capability to --gpu, as in {size}@7.5.")
        return size
    likeliest = gpus[0]
    others = [gpu.name for gpu in gpus if gpu.compute_capability != likeliest.compute_capability]
    if others:
        names = ", ".join(others[:3])
        report.notes.append(f"The GPU may be {likeliest.name}, or another of that size ({names}). Give yours to --gpu.")
    return likeliest.name


def _command(report: Report, frames: tuple[ExternalFrame, ...]) -> str:
    """Guess the job's command. A traceback names the script, but neither its arguments nor its launcher."""
    script = frames[0] if frames and not (report.failure and report.failure.rank is not None) else None
    if script and script.function == "<module>" and script.is_users and script.file.endswith(".py"):
        named = script.file.isprintable() and not script.file.startswith("-") and "ipykernel" not in script.file
        return f"python {shlex.quote(script.file)} YOUR_ARGUMENTS" if named else "YOUR_COMMAND"
    return "YOUR_COMMAND"
