"""Why a card ran out, from the figures and the census of the moment."""

from __future__ import annotations

from collections.abc import Callable

from ...probe.events.gpu import OomOutcome
from ...record.model import Record
from ...sizes import format_size
from ..incident import tense, where
from ..model import Finding, Remedy, Report
from ..ooms import outcome_of, unrecovered
from . import gpu_kept, gpu_room, gpu_size
from .moment import Moment, finding

# Any of these explains the error, so that advice to shrink the batch would be wrong.
_PARTICULAR: tuple[Callable[[Moment], Finding | None], ...] = (
    gpu_room.memory_fraction,
    gpu_room.other_process,
    gpu_kept.eval_keeps_graph,
    gpu_kept.checkpoint_load,
    gpu_kept.growing_memory,
)
# Otherwise the first of these that fits does.
_GENERAL: tuple[Callable[[Moment], Finding | None], ...] = (
    gpu_size.single_huge_request,
    gpu_size.large_sample,
    gpu_size.optimizer_state,
    gpu_room.fragmentation,
    gpu_size.validation,
    gpu_size.too_large,
)


def gpu_findings(record: Record, report: Report) -> list[Finding]:
    if report.failure is None or report.failure.kind != "gpu_oom":
        return []
    ooms = unrecovered(record)
    if not ooms:
        return gpu_kept.projected_growth(record)
    if not ooms[0].capacity_bytes:
        return []
    first = Moment(record, ooms[0])
    findings = _explain(first)
    # A job that swallows errors goes on to meet others: batches that were rare may become the rule.
    usual = (Moment(record, oom) for oom in ooms[1:] if oom.process == ooms[0].process)
    later = next((each for each in usual if each.is_ordinary_later_batch(first)), None)
    known = {each.cause for each in findings}
    findings += [each for each in (_explain(later) if later else []) if each.cause not in known]
    return [*_swallowed(record, first, later), *findings]


def _explain(moment: Moment) -> list[Finding]:
    particular = [found for cause in _PARTICULAR if (found := cause(moment))]
    return particular or [next(found for cause in _GENERAL if (found := cause(moment)))]


def _swallowed(record: Record, first: Moment, later: Moment | None) -> list[Finding]:
    oom = first.oom
    if outcome_of(record, oom) is None:
        return []
    dropped = max(outcome.dropped_batches for outcome in record.of(OomOutcome) if outcome.process == oom.process)
    epochs = sorted({each.batch.epoch for each in unrecovered(record) if each.batch})
    details = [f"The error is raised at {where(first.site)}."]
    if not record.job.rehearsal:
        details.append(f"At least {dropped:,} batch{'es were' if dropped > 1 else ' was'} dropped.")
    if later and later.oom.batch:
        details.append(
            f"At first only rare large batches are lost. From epoch {later.oom.batch.epoch} on, ordinary ones are: "
            f"they have grown to {format_size(later.oom.batch.bytes)}."
        )
    summary = f"The script catches the error and {tense(record, 'trains', 'trained')} on without the batch."
    remedies = [Remedy("Let out-of-memory errors through, so that no data is lost unseen", False)]
    evidence = {"dropped_batches": dropped, "epochs": epochs, "raised_at": where(first.site)}
    return [finding("swallowed_oom", summary, oom.caught_at or first.site, evidence, details, remedies)]
