"""Causes by which memory is kept that nothing needs."""

from __future__ import annotations

from ...probe.events.base import Frame
from ...probe.events.census import Census, TensorHolder
from ...record.model import Record
from ...sizes import format_size
from ..advice.recorded import Adviser
from ..growth import projections
from ..incident import format_location
from ..model import Finding, Remedy
from .catalog import finding
from .oom_context import OomContext

# Shares of the GPU from which each is worth naming.
_GRAPH, _CHECKPOINT, _GROWN = 0.05, 0.02, 0.1


def eval_keeps_graph(context: OomContext) -> Finding | None:
    census = context.census
    if context.oom.phase != "validation" or census is None or census.uses_gradients:
        return None
    site = context.model_call
    held = [kept for kept in context.kept if kept.graph_bytes and _same_function(kept.called_at, site)]
    held_bytes = sum(kept.bytes for kept in held)
    if context.share(census.graph_bytes + held_bytes) < _GRAPH:
        return None
    site = held[0].called_at or site if held and not census.graph_bytes else site
    parts = [f"{format_size(census.graph_bytes)} saved for backward by this batch"] if census.graph_bytes else []
    parts += [
        f"{format_size(kept.bytes)} still held by `{kept.name}`"
        for kept in held[:2]
        if context.share(kept.bytes) > 0.01
    ]
    return finding(
        "eval_keeps_graph",
        f"Validation builds a graph that is never used{', and keeps earlier ones alive' if held else ''}.",
        site,
        {"saved_bytes": census.graph_bytes, "held_bytes": held_bytes, "variable": held[0].name if held else None},
        [", ".join(parts)],
        [Remedy(f"Put {f'line {site.line}' if site else 'validation'} under torch.no_grad()", True)],
    )


def _same_function(made: Frame | None, call: Frame | None) -> bool:
    """Whether a graph was made near the failing call, or might have been.

    A graph that training left behind is not validation's doing.
    """
    return made is None or call is None or (made.file == call.file and abs(made.line - call.line) < 15)


def checkpoint_load(context: OomContext) -> Finding | None:
    held = [kept for kept in context.kept if kept.checkpoint]
    held_bytes = sum(kept.bytes for kept in held)
    to_cpu = Remedy('Load with map_location="cpu"', True)
    if held and (context.share(held_bytes) >= _CHECKPOINT or held_bytes >= context.requested - context.free > 0):
        name = held[0].name
        return finding(
            "checkpoint_load",
            "A checkpoint was loaded onto the GPU, and stays there beside the model.",
            held[0].checkpoint,
            {"held_bytes": held_bytes, "variable": name},
            [f"{format_size(held_bytes)} still held by `{name}`"],
            [to_cpu, Remedy(f"Or `del {name}` once its state has been loaded", True)],
        )
    if not any(frame.function in ("load", "load_file") for frame in context.oom.stack if not frame.user):
        return None
    return finding(
        "checkpoint_load",
        "The checkpoint is loaded onto the GPU, where the model already is.",
        context.site,
        context.figures(),
        [],
        [to_cpu],
    )


def garbage(context: OomContext) -> Finding | None:
    size = context.categories.get("garbage", 0)
    if context.census is None or context.share(size) < _GROWN:
        return None
    owners = ", ".join(f"{count} `{name}`" for name, count in list(context.census.garbage_of.items())[:3])
    return finding(
        "growing_memory",
        f"Objects that are no longer used still hold {format_size(size)}, because they are in reference cycles.",
        context.site,
        {"garbage_bytes": size, "objects": context.census.garbage_of, "variable": None},
        [f"Among them: {owners}"] if owners else [],
        [Remedy("Call gc.collect() after `del`; torch.cuda.empty_cache() alone frees none of it", True, None, size)],
    )


def growing_memory(context: OomContext) -> Finding | None:
    if garbage(context):
        return None
    rise = max(context.rises, key=lambda each: each.bytes_per_iteration * each.iterations, default=None)
    container = _container(context.kept)
    if rise and context.share(rise.bytes_per_iteration * rise.iterations) >= _GROWN:
        holder = container or next(iter(context.kept), None)
        return _growth(rise.phase, rise.bytes_per_iteration, holder, context.site, context.adviser)
    # A loop with neither a loader nor backward has no iterations that could be counted.
    if (
        container
        and container.items >= 8
        and context.share(container.bytes) >= 0.4
        and context.oom.phase == "validation"
    ):
        return _growth("validation", container.bytes // container.items, container, context.site, context.adviser)
    return None


def projected_growth(record: Record) -> list[Finding]:
    findings = []
    for growth in [each.growth for each in projections(record) if each.runs_out_at][:1]:
        censuses = [each for each in record.of(Census) if each.process == growth.process and each.time <= growth.time]
        kept = censuses[-1].kept if censuses else []
        holder = _container(kept) or next(iter(kept), None)
        adviser = Adviser(record, censuses[-1] if censuses else None)
        findings.append(_growth(growth.phase, growth.bytes_per_iteration, holder, growth.site, adviser))
    return findings


def _container(kept: list[TensorHolder]) -> TensorHolder | None:
    return next((each for each in kept if each.items > 2 and not each.checkpoint), None)


def _growth(phase: str, rate: int, holder: TensorHolder | None, fallback: Frame | None, adviser: Adviser) -> Finding:
    unit = "validation batch" if phase == "validation" else "step"
    details, site = [f"{format_size(rate)} more after each {unit}"], fallback
    summary, in_library = f"Memory grows with each {unit}.", holder is None or holder.inside is not None
    if holder and holder.inside:
        what = "logits" if holder.category == "logits" else "tensors"
        details.append(f"`{holder.inside}` has gathered {format_size(holder.bytes)} of {what} so far")
        holder = None
    if (
        in_library
        and phase == "validation"
        and adviser.has("trainer")
        and (remedies := adviser.remedies("reduce_logits outputs"))
    ):
        summary = "The Trainer keeps every validation batch's outputs on the GPU, for compute_metrics."
        return finding(
            "growing_memory",
            summary,
            site,
            {"bytes_per_iteration": rate, "variable": None, "item": None},
            details,
            remedies,
        )
    what = f"`{holder.name}`" if holder else "what each iteration keeps"
    remedy = f"Keep {what} on the CPU, or reduce it to the figures that you need"
    if holder:
        items = f" in {holder.items:,} tensors such as `{holder.example}`" if holder.example else ""
        graphs = ", graphs included" if holder.graph_bytes else ""
        details.append(f"{what} holds {format_size(holder.bytes)}{items}{graphs}")
        site = holder.stored_at or holder.made_at or holder.called_at or fallback
        if holder.made_at and format_location(holder.made_at) != format_location(site):
            details.append(f"They are made at {format_location(holder.made_at)}")
        if holder.graph_bytes:
            remedy = f"Store .item() or .detach() in {what}, so that its graphs can be freed"
    evidence = {"bytes_per_iteration": rate, "variable": holder and holder.name, "item": holder and holder.example}
    return finding("growing_memory", summary, site, evidence, details, [Remedy(remedy, True)])
