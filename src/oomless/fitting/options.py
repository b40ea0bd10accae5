"""The table of what a search rehearsed: each change with its peak and what it costs in time."""

from __future__ import annotations

import math

from ..diagnose import fixes
from ..diagnose.incident import as_clause
from ..diagnose.model import Option, Time
from ..diagnose.variants import used_bytes
from ..record.plan import Plan
from .select_fixes import fixes_in, idle_fixes
from .trial import Trial

_FREE = {"drop_graph", "load_to_cpu", "expandable_segments", "raise_descriptor_limit", "keep_cuda_out_of_workers"}
_FREE |= {"share_datasets", "eval_accumulation"}


def options_of(trials: list[Trial], chosen: Trial | None = None) -> list[tuple[Option, Trial]]:
    """Those that fit come first, and of them the fastest. Of trials that differ only in degree, the best stands."""
    as_it_is = (
        each.report.time for each in trials if each.gpu_bytes and _keys(each.plan) <= _FREE and not each.plan.survey
    )
    before = next(filter(None, as_it_is), None)
    tried = [each for each in trials if not each.gpu_bytes and not each.plan.survey and each.plan != Plan()]
    tried = [each for each in tried if each is chosen or not (each.has_room and idle_fixes(each))]
    ranked = sorted(tried, key=lambda each: (each is chosen, each.has_room))
    best = {(frozenset(_keys(each.plan)), each.plan.batch, each.plan.optimizer): each for each in ranked}
    options = [(_option(trial, before, trial is chosen), trial) for trial in best.values()]
    return sorted(
        options,
        key=lambda pair: (not pair[1].has_room, pair[0].slowdown or math.inf, not pair[0].same_results, -pair[1].batch),
    )


def _keys(plan: Plan) -> set[str]:
    return {key for key, _ in fixes_in(plan)}


def _option(trial: Trial, before: Time | None, is_chosen: bool) -> Option:
    first, *rest = [summary for summary, _ in trial.plan.remedies()]
    peak = max(map(used_bytes, trial.gpus), default=None)
    slowdown = _slowdown(trial, before) if trial.report.failure is None and not trial.plan.batch else None
    summary = "; ".join([first, *map(as_clause, rest)])
    return Option(
        summary, trial.report.verdict, peak, slowdown and round(slowdown, 2), trial.plan.same_results, is_chosen
    )


def _slowdown(trial: Trial, before: Time | None) -> float | None:
    """By the estimates of time, or without one of the job as it is, by the share of layers that run twice."""
    time, keys = trial.report.time, _keys(trial.plan)
    if "paged" in (trial.plan.optimizer or ""):  # nothing tells how long paging takes
        return None
    if time and before and time.total_seconds and before.total_seconds:
        ratio = max(time.total_seconds / before.total_seconds, 1)  # the estimate is too rough to promise a gain
    elif keys <= _FREE | {"recompute", "offload_above"}:
        ratio = 1 + fixes.recomputed_share(trial.record) / 3
    else:
        return None
    if moving := fixes.offloading_seconds(trial.record):
        return ratio * (1 + moving / time.step_seconds) if time else None
    return ratio
