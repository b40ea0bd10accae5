"""Every reason for "unsure", by its stable code. docs/gaps.md tells users what to do about each."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

from ..probe.events.base import Frame
from .incident import format_location
from .model import Gap


class Effect(Enum):
    UNSEEN = "a part of the job that was not reached; it blocks an ok unless it is shown to be harmless"
    DOUBT = "it blocks an ok"
    EXCUSE = "it blocks an ok, and may be the reason for a failure, which then is not firm"


class GapSpec(NamedTuple):
    effect: Effect
    summary: str  # {at} is the gap's file and line


def _unseen(summary: str) -> GapSpec:
    return GapSpec(Effect.UNSEEN, summary)


def _doubt(summary: str) -> GapSpec:
    return GapSpec(Effect.DOUBT, summary)


def _excuse(summary: str) -> GapSpec:
    return GapSpec(Effect.EXCUSE, summary)


_TRY_VALUES = "Switch that check off for the rehearsal, or use --values all on a small model."

GAPS = {
    # What a rehearsal left out
    "unused_loader": _unseen("The loader built at {at} was never iterated."),
    "untaken_branch": _unseen("The branch at {at} was never taken, and may allocate: {source}"),
    "unsettled_loop": _unseen(
        "The loop at {at} ran {count} iterations, and its memory was still changing when time ran out."
    ),
    "unreadable_size": _unseen(
        "A size at {at} changes from step to step in a way that a rehearsal cannot foresee: {source}"
    ),
    "partial_sweep": _unseen("The loop at {at} ran {count} trials, and the others may need more memory."),
    "unfollowed_growth": _unseen(
        "GPU memory grows by {rate} with each iteration of the loop at {at}, and what follows that loop was "
        "rehearsed without it."
    ),
    "spread_loop": _unseen("The loop at {at} ran {count} iterations, spread over its length; those were alike."),
    "endless_loop": _unseen("The loop at {at} has no end that a rehearsal can reach; its iterations were alike."),
    "unbounded_growth": _unseen(
        "GPU memory grows by {rate} with each iteration of the loop at {at}, whose length is unknown."
    ),
    "partial_search": _unseen(
        "The loader built at {at}{epoch}: {searched:,} of {total} samples were searched, {sizes}."
    ),
    "partial_stream": _unseen("The stream of the loader built at {at} was read for {read:,} batches, and {doubt}."),
    "fake_ranks": _unseen("Code that only ranks from {live} up run."),
    # What the rehearsal put in the job's way
    "cuda_call_refused": _excuse("The virtual GPU does not support the CUDA call {symbol}: {reason}."),
    "retry_timed_out": _excuse(
        "Cutting its loops may have caused this, and uncut there was no time to get that far. Try --full."
    ),
    "early_clock": _excuse(
        "The branch at {at} is taken after {seconds:,.0f} s, and the real run may be over before that."
    ),
    "unconfirmed_growth": _excuse(
        "GPU memory grows by {rate} with each iteration of the loop at {at}, but that loop may trim or overwrite "
        "what it keeps. Use --full to be sure."
    ),
    "connection_refused": _excuse(
        "A download or other connection ({hosts}) was refused. Fetch the files first, or pass "
        "--allow-downloads for the Hugging Face Hub or --allow-network for all hosts."
    ),
    "unknown_weights": _excuse(
        "The weights at {url} are not on disk, and the code at {at} does not show their shapes. "
        "Fetch them first, or pass --allow-network."
    ),
    "machine_short_of_ram": _excuse(
        "This machine ran short of RAM while the job held {held}, so it is not known whether {limit} is enough. "
        "Rehearse it where more RAM is free."
    ),
    "needs_all_ranks": _excuse(
        "Only {live} of {real} ranks were rehearsed, and {reason}. Try --all-ranks, or a smaller world."
    ),
    "synthetic_crash": _excuse("The {error} at {at} depends on synthetic values. " + _TRY_VALUES),
    "synthetic_exit": _excuse("{what} at {at} because of synthetic values{test}. " + _TRY_VALUES),
    "synthetic_size": _excuse("A size at {at} depends on synthetic values. {range} {settle}"),
    "not_computed": _doubt("--values all could not compute {operator} at {at}, so results are not true: {reason}."),
    # How the job and its record ended
    "out_of_time": _doubt(
        "The rehearsal ran out of time before the job ended. Allow more with --seconds, or use --full."
    ),
    "scratch_full": _doubt("The job wrote more than {size} of files, so it was stopped. Allow more with --scratch."),
    "interrupted": _doubt("The {what} was interrupted before its end."),
    "no_end": _doubt("The record has no end: the job is still running, or oomless was killed."),
    "undecoded_events": _doubt(
        "The record has {lines} that cannot be read, so something that the job did may be missing from it. "
        "A kill or a full disk can tear a line, and a newer oomless may have written it."
    ),
    "thread_died": _doubt("The thread {thread} died of {error}: {message}"),
    # What the probe could not see
    "torch_not_seen": _doubt(
        "The command never imported torch where oomless could see it. If it does train, keep PYTHONPATH as "
        "oomless sets it, use Python 3.8 or later, and start it without -E, -I or -S."
    ),
    "ran_elsewhere": _doubt(
        "{program} started the job out of oomless's sight, so hangs and CPU RAM were not watched. "
        "Put `oomless run` inside it, directly before the job's own command."
    ),
    "probe_fault": _doubt("A part of oomless failed and was switched off ({part}): {error}"),
    "feature_off": _doubt(
        "oomless cannot use {feature} in this Python or torch, so what needs that was switched off: {reason}"
    ),
    "no_step_on_resume": _doubt(
        "It took no training step. Give it more epochs or steps than the first checkpoint has done."
    ),
    "optimizer_never_stepped": _doubt(
        "The {optimizer} optimizer built at {at} never stepped, so its state was never allocated."
    ),
    # Close calls
    "gpu_margin": _doubt(
        "GPU {gpu} has {spare} to spare, which is within the {margin} by which one GPU or run may differ from another."
    ),
    "fragmentation_decides": _excuse("Fragmentation alone decides on GPU {gpu}: {figures}. {settle}"),
    "late_context": _doubt(
        "PyTorch's cache nearly fills GPU {gpu}, so a worker that opens its CUDA context after the first step "
        "may find no room."
    ),
    "host_margin": _doubt("Its use of {resource} comes to about {amounts}, which is too close to call."),
    "unconfirmed_host_growth": _doubt(
        "Its use of {resource} seemed to rise with each iteration, towards {amounts}. Use --full to be sure."
    ),
    # Plans
    "fix_failed": _doubt("The plan's {fix} cannot be applied to {target}: {reason}."),
    "unrehearsed_plan": _excuse(
        "The plan is unrehearsed: the job may still run out, at the same place or a later one."
    ),
    "ignored_argument": _doubt("{evidence}"),
    "unchecked_batch": _doubt(
        "Nothing showed whether {{batch}} changes the batch: neither a loader nor memory on a GPU."
    ),
    "unchecked_accumulation": _doubt(
        "Too few optimizer steps were seen to check that {{accumulate}} sets the backward passes in each."
    ),
    "split_batch": _doubt(
        "The script splits each batch into {{accumulate}} parts, so an optimizer step does not see {total} samples. "
        "Give it the whole batch as a number, and try values for the parts with `oomless check`."
    ),
    "scaled_batch": _doubt(
        "With {{batch}} at {asked} the loader's batches have {size} samples, so an optimizer step sees {seen} and not "
        "{total}. Scale --total-batch to make up for that."
    ),
    # Logs, snapshots and running processes
    "clean_log": _doubt("A job that hangs or is killed may print nothing, so a clean log proves little."),
    "survived_error": _excuse("The job went on after this error, and the log does not show how it ended."),
    "ambiguous_error": _excuse("{meaning}"),
    "snapshot_only": _doubt("A snapshot does not give the GPU's capacity, or show the rest of the job."),
    "seen_from_outside": _doubt("A look from outside shows nothing of its GPU memory, or of errors that it caught."),
    "brief_look": _doubt("It was watched for only {seconds:.0f} s, so a slow step would look the same."),
    "no_stacks": _doubt(
        "No Python stack could be read. That needs a Python process and the right to trace it: try again with sudo, "
        "or in a container with --cap-add SYS_PTRACE."
    ),
}


def gap(code: str, at: Frame | None = None, *, blocks_ok: bool = True, **facts: Any) -> Gap:
    """Make a gap. `facts` fill its summary."""
    summary = GAPS[code].summary.format(at=format_location(at), **facts)
    return Gap(code, summary, at.file if at else None, at.line if at else None, blocks_ok)


def effect_of(gap: Gap) -> Effect:
    return GAPS[gap.code].effect
