"""Makes a plan from the record of a job that cannot be rehearsed."""

from __future__ import annotations

import dataclasses

from ..diagnose import model
from ..diagnose.gaps import Effect, effect_of, gap
from ..diagnose.model import Remedy
from ..diagnose.records import diagnose
from ..diagnose.verdict import conclude
from ..probe.events.process import TorchImported
from ..record.model import Record
from ..record.plan import Plan
from ..sizes import MIB
from . import select_fixes
from .outcome import Outcome
from .trial import Trial

_KEPT_ON_GPU = 0.7  # of what the job held at its error, which leaves the rest for backward
_WORKING_TENSORS = 4  # of the size that failed
_UNIT = 64 * MIB
_NOT_ACTIVATIONS = {"growing_memory", "single_huge_request", "other_process", "memory_fraction", "stray_context"}


def plan_from(record: Record) -> Outcome:
    trial = Trial(Plan(), record, diagnose(record))
    plan, report = _plan_for(trial), trial.report
    outcome = Outcome(trial, plan, model.FitSummary(0))
    what_happened, report.next_commands = f"The record: {report.headline}.", []
    if record.job.plan:
        report.notes.insert(0, f"Keep the fixes that this job already had: {'; '.join(record.job.plan)}.")
    if plan != Plan():
        report.headline = "An unrehearsed plan, made from the record"
        report.plan = [Remedy(*each) for each in plan.remedies()]
        report.gaps = [each for each in report.gaps if effect_of(each) is Effect.UNSEEN]  # the rest held without it
        conclude(report, [gap("unrehearsed_plan")])
        report.notes.insert(0, what_happened)
        for finding in report.findings:
            finding.remedies = []
    elif report.verdict == "ok":
        report.headline = "The record shows nothing to fix; the plan is empty"
    else:
        outcome.plan, report.headline = None, f"No fix applies. {report.headline}"
    report.origin, report.search = "fit", outcome.found
    return outcome


def _plan_for(trial: Trial) -> Plan:
    """Make a plan from the record's causes.

    Copies of a dataset are fixed even where the job survived them, as that is why a user asks.
    """
    plan = select_fixes.with_fixes(Plan(), trial)
    if select_fixes.copies_datasets(trial) or "worker_cuda_context" in trial.causes:
        plan = dataclasses.replace(
            plan,
            share_datasets=plan.share_datasets or select_fixes.copies_datasets(trial),
            keep_cuda_out_of_workers=select_fixes.with_ram_fixes(plan, trial).keep_cuda_out_of_workers,
        )
    if any(torch.torch.startswith(("1.", "2.0.")) for torch in trial.of(TorchImported)):
        plan = dataclasses.replace(plan, expandable_segments=False)
    frees_the_gpu = plan.drop_graph or plan.load_to_cpu or plan.keep_cuda_out_of_workers or plan.expandable_segments
    return plan if frees_the_gpu else dataclasses.replace(plan, offload_above=_budget(trial))


def _budget(trial: Trial) -> int | None:
    """Choose a budget for offloading.

    Which blocks are safe to recompute takes a rehearsal to learn. Offloading needs no such knowledge.
    """
    failure = trial.report.failure
    if failure is None or (failure.kind, failure.phase) != ("gpu_oom", "train") or trial.causes & _NOT_ACTIVATIONS:
        return None
    if not failure.allocated_bytes:
        return None
    held, working = failure.allocated_bytes, _WORKING_TENSORS * (failure.requested_bytes or 0)
    return max(min(int(held * _KEPT_ON_GPU), held - working), 0) // _UNIT * _UNIT
