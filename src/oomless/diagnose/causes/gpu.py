"""Why a GPU ran out, from the figures and what held its memory then."""

from __future__ import annotations

from collections.abc import Callable

from ...probe.events.gpu import OomOutcome
from ...record.model import Record
from ...sizes import format_size
from ..incident import by_mode, format_location
from ..model import Finding, Report
from ..ooms import outcome_of, unrecovered
from . import gpu_capacity, gpu_leaks, gpu_workload
from .catalog import LET_ERRORS_THROUGH, finding
from .oom_context import OomContext

# Any of these explains the error, so that advice to shrink the batch would be wrong.
_PARTICULAR: tuple[Callable[[OomContext], Finding | None], ...] = (
    gpu_capacity.memory_fraction,
    gpu_capacity.other_process,
    gpu_leaks.eval_keeps_graph,
    gpu_leaks.checkpoint_load,
    gpu_leaks.garbage,
    gpu_leaks.growing_memory,
)
# Otherwise the first of these that fits does.
_GENERAL: tuple[Callable[[OomContext], Finding | None], ...] = (
    gpu_workload.idle_checkpointing,
    gpu_workload.single_huge_request,
    gpu_workload.large_sample,
    gpu_workload.optimizer_state,
    gpu_capacity.fragmentation,
    gpu_workload.validation,
    gpu_workload.too_large,
)


def gpu_findings(record: Record, report: Report) -> list[Finding]:
    if report.failure is None or report.failure.kind != "gpu_oom":
        return []
    ooms = unrecovered(record)
    if not ooms:
        return gpu_leaks.projected_growth(record)
    if not ooms[0].capacity_bytes:
        return []
    first = OomContext(record, ooms[0])
    findings = _explain(first)
    # A job that swallows errors goes on to meet others: batches that were rare may become the rule.
    usual = (OomContext(record, oom) for oom in ooms[1:] if oom.process == ooms[0].process)
    later = next((each for each in usual if each.is_ordinary_later_batch(first)), None)
    if later:
        later.sample = None  # it is large only beside the batches of earlier epochs
    known = {each.cause for each in findings}
    findings += [each for each in (_explain(later) if later else []) if each.cause not in known]
    return [*_swallowed(record, first, later), *findings]


def _explain(context: OomContext) -> list[Finding]:
    particular = [found for cause in _PARTICULAR if (found := cause(context))]
    return particular or [next(found for cause in _GENERAL if (found := cause(context)))]


def _swallowed(record: Record, first: OomContext, later: OomContext | None) -> list[Finding]:
    oom = first.oom
    if outcome_of(record, oom) is None:
        return []
    dropped = max(outcome.dropped_batches for outcome in record.of(OomOutcome) if outcome.process == oom.process)
    epochs = sorted({each.batch.epoch for each in unrecovered(record) if each.batch})
    details = [f"The error is raised at {format_location(first.site)}."]
    if not record.job.rehearsal:
        details.append(f"At least {dropped:,} batch{'es were' if dropped > 1 else ' was'} dropped.")
    if later and later.oom.batch:
        details.append(
            f"At first only rare large batches are lost. From epoch {later.oom.batch.epoch} on, ordinary ones are: "
            f"they have grown to {format_size(later.oom.batch.bytes)}."
        )
    summary = f"The script catches the error and {by_mode(record, 'trains', 'trained')} on without the batch."
    remedies = [LET_ERRORS_THROUGH]
    evidence = {"dropped_batches": dropped, "epochs": epochs, "raised_at": format_location(first.site)}
    return [finding("swallowed_oom", summary, oom.caught_at or first.site, evidence, details, remedies)]
