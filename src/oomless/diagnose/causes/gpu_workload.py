"""Causes by which the work itself is too large for the GPU."""

from __future__ import annotations

from ...probe.events.data import DataSearched
from ...probe.events.training import Progress
from ...sizes import format_size
from ..advice.recorded import MODEL_STATE
from ..incident import format_location
from ..model import Finding, Remedy
from .catalog import finding
from .oom_context import OomContext

_OUTSIZED = 4
# The remedies to weigh, by their names in advice/remedies.py.
_SMALLER_STATE = "optimizer adapters shard spread"
_SMALLER_STEP = "recompute loss batch inputs precision"
_SMALLER_CALL = "no_grad eval_batch inputs kv_cache loss"


def idle_checkpointing(context: OomContext) -> Finding | None:
    if context.oom.phase != "train" or not context.adviser.has("idle_checkpointing"):
        return None
    summary = "Gradient checkpointing is switched on but does nothing, because the model is in eval mode."
    details, remedies = ["from_pretrained leaves a model in eval mode"], context.adviser.remedies("recompute")
    return finding("too_large", summary, context.site, context.figures(), details, remedies) if remedies else None


def single_huge_request(context: OomContext) -> Finding | None:
    dwarfs_the_rest = context.share(context.requested) >= 0.5 and context.requested > 4 * context.oom.allocated_bytes
    if not context.facts.is_huge_request and not dwarfs_the_rest:
        return None
    if _outsized_by(context) >= _OUTSIZED:  # the same line has asked for far less for the usual batches
        return None
    if context.adviser.has("trainer|transformers|diffusers_model"):  # its shapes are the library's, and are meant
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
    record = context.record if context.record.of(DataSearched) else context.record.variants.get("roomy", context.record)
    searches = [each for each in record.of(DataSearched) if each.loader == batch.loader and each.epoch <= batch.epoch]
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
        [*_sample_details(context), *often, *context.inside()],
        context.adviser.remedies("offload_rare cap loss" + " recompute batch" * context.adviser.has("trainer trains")),
    )


def _sample_details(context: OomContext) -> list[str]:
    sample, batch = context.sample, context.oom.batch
    if sample is None or batch is None:
        return []
    size = f"{_outsized_by(context):.1f} times the usual size"
    if sample.index is None:
        return [f"It has a tensor of shape {sample.shape}, and is {size}"]
    return [f"Sample {sample.index} has shape {sample.shape}; its batch is {size}"]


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
        context.inside() if second_step else [],
        context.adviser.remedies(f"{'recompute' if second_step else 'fuse'} {_SMALLER_STATE}"),
    )


def validation(context: OomContext) -> Finding | None:
    oom = context.oom
    if oom.phase != "validation" or not any(each.backwards for each in context.record.of(Progress)):
        return None
    shapes = [f"The batch has shape {oom.batch.shapes[0]}"] if oom.batch and oom.batch.shapes else []
    generates = context.adviser.has("generates")
    return finding(
        "validation",
        f"Training fits, but {'generating for ' * generates}a validation batch needs more.",
        context.model_call,
        context.figures(),
        [*shapes, *context.inside()],
        context.adviser.remedies("eval_batch inputs kv_cache" if generates else "free_training eval_batch")
        or [Remedy("Validate on smaller inputs, or in tiles", False)],
    )


def too_large(context: OomContext) -> Finding:
    oom, census, adviser = context.oom, context.census, context.adviser
    state, trains = adviser.size_of(*MODEL_STATE), oom.phase == "train"
    details = [*context.inside(), *filter(None, [adviser.ignored_flag()])]
    if census and not context.inside():
        details += [
            f"Most comes from {format_location(top.site)}: {format_size(top.bytes)}" for top in census.lines[:1]
        ]
    hoard = next(
        (kept for kept in context.kept if kept.bytes > max(state, adviser.per_batch) and not kept.inside), None
    )
    shape = f" of shape {oom.batch.shapes[0]}" if oom.batch and oom.batch.shapes else ""
    room = oom.allocated_bytes + context.facts.unallocated + context.free
    smaller_model = f"{_SMALLER_STATE} weights" if adviser.has("trains") else "offload weights spread"
    if hoard:
        summary = f"`{hoard.name}` takes too much of the GPU."
        details.insert(0, f"It holds {format_size(hoard.bytes)}")
        remedies = [Remedy(f"Keep `{hoard.name}` on the CPU, and move a part at a time", True)]
    elif oom.phase in ("setup", "resume", "save") or state >= room:
        summary = "The model itself does not fit, whatever the batch."
        remedies = adviser.remedies(smaller_model) or [Remedy("Use lower precision, or a smaller model", False)]
    else:
        when = f"From epoch {oom.batch.epoch} on, one" if oom.batch and oom.batch.epoch > 1 else "One"
        summary, names = f"{when} batch{shape} needs more than the GPU has.", _SMALLER_STEP if trains else _SMALLER_CALL
        if state > adviser.per_batch:
            held = "weights, gradients and optimizer state" if adviser.has("trains") else "weights"
            summary = f"The model's {held} take {format_size(state)}, which leaves too little for a batch{shape}."
            names += f" {smaller_model}"
        elif 2 * adviser.size_of("logits") > adviser.per_batch:
            details.insert(0, f"Its logits and their copies take {format_size(adviser.size_of('logits'))}")
        remedies = adviser.remedies(names) or [Remedy("Use smaller inputs, or a smaller model", False)]
    return finding("too_large", summary, context.site, context.figures(), details, remedies)
