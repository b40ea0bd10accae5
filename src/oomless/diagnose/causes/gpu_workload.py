"""Causes by which the work itself is too large for the GPU."""

from __future__ import annotations

from ...probe.events.data import DataSearched
from ...probe.events.training import Progress
from ...sizes import format_size
from ..incident import format_location
from ..model import Finding, Remedy
from .catalog import CAUSES, CHECKPOINTING, finding
from .oom_context import OomContext

_OUTSIZED = 4
_MODEL_SIDE = ("parameters", "gradients", "optimizer_state")
_SMALLER_MODEL = [
    Remedy("Shard the weights and optimizer state over several GPUs (FSDP), or use a larger GPU", False),
    Remedy("Keep the weights in bf16, use an 8-bit optimizer, or train only adapters", False),
]


def single_huge_request(context: OomContext) -> Finding | None:
    dwarfs_the_rest = context.share(context.requested) >= 0.5 and context.requested > 4 * context.oom.allocated_bytes
    if not context.facts.is_huge_request and not dwarfs_the_rest:
        return None
    if _outsized_by(context) >= _OUTSIZED:  # the same line has asked for far less for the usual batches
        return None
    inner = next((frame for frame in context.oom.stack if not frame.user), None) if context.oom.stack[:1] else None
    operation = f" by {inner.function}" if inner and inner is context.oom.stack[0] else ""
    return finding(
        "single_huge_request",
        None,
        context.site,
        context.figures(),
        [f"{format_size(context.requested)} asked at once{operation}", *_sample_details(context)],
    )


def _outsized_by(context: OomContext) -> float:
    """How many times larger than the usual batch this one is."""
    sample, batch = context.sample, context.oom.batch
    return batch.bytes / max(sample.typical_batch_bytes, 1) if sample and batch else 1.0


def large_sample(context: OomContext) -> Finding | None:
    sample, batch = context.sample, context.oom.batch
    if sample is None or batch is None:
        return None
    searches = [
        each for each in context.record.of(DataSearched) if each.loader == batch.loader and each.epoch <= batch.epoch
    ]
    one_in = searches[-1].one_batch_in if searches else None
    often = [f"A batch like it comes about once in {one_in:,.0f}"] if one_in and one_in >= 1.5 else []
    return finding(
        "large_sample",
        None,
        context.site,
        context.figures(
            index=sample.index,
            shape=sample.shape,
            batch_bytes=batch.bytes,
            typical_batch_bytes=sample.typical_batch_bytes,
            one_batch_in=one_in,
        ),
        [*_sample_details(context), *often],
    )


def _sample_details(context: OomContext) -> list[str]:
    sample, batch = context.sample, context.oom.batch
    if sample is None or batch is None:
        return []
    which = "One sample" if sample.index is None else f"Sample {sample.index}"
    return [f"{which} has shape {sample.shape}; its batch is {_outsized_by(context):.1f} times the usual size"]


def optimizer_state(context: OomContext) -> Finding | None:
    """Blame the optimizer's state. It appears in the first step, so the second forward pass may be what fails."""
    oom, state = context.oom, context.categories.get("optimizer_state", 0)
    second_step = oom.phase == "train" and oom.step == 1 and context.share(state) >= 0.1
    if oom.phase != "optimizer" and not second_step:
        return None
    return finding(
        "optimizer_state",
        "The first step fits, but not beside the optimizer's state." if second_step else None,
        context.site,
        context.figures(),
        [context.split()] if context.split() else [],
        [
            *(
                [CHECKPOINTING]
                if second_step and context.share(context.categories.get("activations", 0)) >= 0.15
                else []
            ),
            *CAUSES["optimizer_state"].remedies,
        ],
    )


def validation(context: OomContext) -> Finding | None:
    oom = context.oom
    if oom.phase != "validation" or not any(each.backwards for each in context.record.of(Progress)):
        return None
    shapes = [f"The batch has shape {oom.batch.shapes[0]}"] if oom.batch and oom.batch.shapes else []
    return finding(
        "validation",
        "Training fits, but a validation batch needs more.",
        context.model_call,
        context.figures(),
        [*shapes, *filter(None, [context.split()])],
        [
            Remedy("Before validating, free the last training outputs and call optimizer.zero_grad()", True),
            Remedy(
                "Use a smaller batch for validation; training is unchanged, and metrics may round differently", False
            ),
        ],
    )


def too_large(context: OomContext) -> Finding:
    oom, census = context.oom, context.census
    activations = context.categories.get("activations", 0) + context.requested
    weights = sum(context.categories.get(name, 0) for name in _MODEL_SIDE)
    details = [context.split()] if context.split() else []
    if census:
        details += [
            f"Most comes from {format_location(top.site)}: {format_size(top.bytes)}" for top in census.lines[:1]
        ]
    hoard = next((kept for kept in context.kept if kept.bytes > max(weights, activations)), None)
    if hoard:
        summary = f"`{hoard.name}` takes too much of the GPU."
        details.insert(0, f"It holds {format_size(hoard.bytes)}")
        remedies = [Remedy(f"Keep `{hoard.name}` on the CPU, and move a part at a time", True)]
    elif oom.phase in ("setup", "resume", "save") or weights > 2 * activations:
        summary, remedies = "The model itself does not fit, whatever the batch.", _SMALLER_MODEL
    else:
        when = f"From epoch {oom.batch.epoch} on, one" if oom.batch and oom.batch.epoch > 1 else "One"
        shape = f" of shape {oom.batch.shapes[0]}" if oom.batch and oom.batch.shapes else ""
        summary = f"{when} batch{shape} needs more than the GPU has."
        trains = oom.phase == "train"
        remedies = [CHECKPOINTING, context.accumulate()] if trains else [Remedy("Use a smaller batch", False)]
    return finding("too_large", summary, context.site, context.figures(), details, remedies)
