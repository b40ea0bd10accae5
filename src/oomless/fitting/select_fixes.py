"""The fixes that cost nothing, each chosen by the evidence for its cause, and which of a plan's did not work."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..diagnose.fixes import applied_fixes
from ..diagnose.host.worker_pools import worker_pools
from ..probe.events.base import Frame
from ..probe.events.census import Census
from ..probe.events.fixes import FixDeclined, FixFailed
from ..probe.events.host import WorkersStarting
from ..probe.events.process import RankJoined
from ..probe.events.training import LoaderBuilt
from ..probe.fixes.table import FIXES
from ..record.plan import Plan, Site
from ..sizes import MIB
from .trial import Trial

_LIST_KEYS = [key for key, fix in FIXES.items() if fix.is_list]
_WHOLE_KEYS = [key for key, fix in FIXES.items() if not fix.is_list]
_FINDINGS = {"eval_keeps_graph": "drop_graph", "checkpoint_load": "load_to_cpu"}
_WORTH_A_FIX = 0.005  # of the GPU
_WORTH_SHARING = 16 * MIB  # of Python objects, in all workers together

Fix = tuple[str, str]  # a key of the plan and, if that holds a list, the name of one entry


def fixes_in(plan: Plan) -> set[Fix]:
    listed = {(key, _name(entry)) for key in _LIST_KEYS for entry in getattr(plan, key)}
    return listed | {(key, "") for key in _WHOLE_KEYS if getattr(plan, key) is not getattr(Plan(), key)}


def without(plan: Plan, fixes: set[Fix]) -> Plan:
    changes: dict[str, Any] = {key: getattr(Plan(), key) for key in _WHOLE_KEYS if (key, "") in fixes}
    for key in _LIST_KEYS:
        changes[key] = [entry for entry in getattr(plan, key) if (key, _name(entry)) not in fixes]
    return dataclasses.replace(plan, **changes)


def _name(entry: Site | str) -> str:
    """The name of a fix's target, as the probe's events give it."""
    return f"{Path(entry.file).name}:{entry.line}" if isinstance(entry, Site) else entry


def _fix(key: str, target: str) -> Fix:
    return key, target if key in _LIST_KEYS else ""


def idle_fixes(trial: Trial) -> set[Fix]:
    """The fixes that took no effect. In a job that stopped early, their moment may not have come."""
    applied = {
        _fix(key, each) for record in trial.records for key, all_ in applied_fixes(record).items() for each in all_
    }
    return fixes_in(trial.plan) - applied


def broken_fixes(trial: Trial) -> set[Fix]:
    """The fixes under which the job raised."""
    return {_fix(event.fix, event.target) for event in trial.of(FixFailed)} & fixes_in(trial.plan)


def declined_fixes(trial: Trial) -> set[Fix]:
    return {_fix(event.fix, event.target) for event in trial.of(FixDeclined)} & idle_fixes(trial)


def with_fixes(plan: Plan, trial: Trial) -> Plan:
    """`plan`, and a fix for each cause of what the trial lacked."""
    if trial.lacks_gpu:
        plan = with_gpu_fixes(plan, trial)
    if trial.lacks_ram:
        plan = with_ram_fixes(plan, trial)
    return dataclasses.replace(plan, raise_descriptor_limit=plan.raise_descriptor_limit or trial.lacks_descriptors)


def with_gpu_fixes(plan: Plan, trial: Trial) -> Plan:
    fixed = _with_workers_off_the_gpu(plan, trial)
    cwd = Path(trial.record.job.folder)
    for key, frame in _wasteful_lines(trial):
        site = Site.at(frame.file, frame.line, frame.source, cwd)
        if site.source and site not in getattr(fixed, key):
            fixed = _adding(fixed, key, site)
    if trial.has("trainer") and trial.tight_phase == "validation" and "growing_memory" in trial.causes:
        fixed = dataclasses.replace(fixed, eval_accumulation=True)
    # Beside waste, fragmentation is likely to be no more than its last straw.
    if fixed == plan and is_fragmented(trial):
        return dataclasses.replace(plan, expandable_segments=True)
    return fixed


def with_ram_fixes(plan: Plan, trial: Trial) -> Plan:
    plan = _with_workers_off_the_gpu(plan, trial)  # a context takes CPU RAM too
    ranks_load = any(each.world_size > 1 for each in trial.of(RankJoined)) and bool(trial.of(LoaderBuilt))
    return dataclasses.replace(plan, share_datasets=plan.share_datasets or ranks_load or copies_datasets(trial))


def copies_datasets(trial: Trial) -> bool:
    found = [pool.plan for record in trial.records for pool in worker_pools(record)]
    return sum(each.object_bytes * each.workers for each in found) >= _WORTH_SHARING


def is_fragmented(trial: Trial) -> bool:
    """Whether the request that failed would have fitted, margin and all, had the idle memory been in one piece."""
    failure = trial.report.failure
    if "fragmentation" in trial.causes or "fragmentation_decides" in trial.doubts:
        return True
    if failure is None or failure.kind != "gpu_oom" or not failure.requested_bytes or not trial.gpus:
        return False
    idle = (failure.reserved_bytes or 0) - (failure.allocated_bytes or 0) + (failure.free_bytes or 0)
    return idle >= failure.requested_bytes + (trial.gpus[0].margin_bytes or 0)


def _adding(plan: Plan, key: str, site: Site) -> Plan:
    replace: Callable[..., Plan] = dataclasses.replace
    return replace(plan, **{key: [*getattr(plan, key), site]})


def _with_workers_off_the_gpu(plan: Plan, trial: Trial) -> Plan:
    spawned = [each for each in trial.of(WorkersStarting) if each.method != "fork"]
    sends_cuda = any(part.cuda_tensors for each in spawned for part in each.parts)
    return dataclasses.replace(plan, keep_cuda_out_of_workers=plan.keep_cuda_out_of_workers or sends_cuda)


def _wasteful_lines(trial: Trial) -> Iterator[tuple[str, Frame]]:
    for finding in trial.report.findings:
        if finding.cause in _FINDINGS and finding.file and finding.line:
            yield _FINDINGS[finding.cause], Frame(finding.file, finding.line, source=finding.source or "")
    # A job that only just fits, or whose growth is projected, has no such finding.
    least = max((gpu.capacity_bytes or 0 for gpu in trial.report.gpus), default=0) * _WORTH_A_FIX
    for census in trial.of(Census):
        loaded = [kept for kept in census.kept if kept.checkpoint]
        if sum(kept.bytes for kept in loaded) >= least:
            yield from (("load_to_cpu", kept.checkpoint) for kept in loaded if kept.checkpoint)
        if census.phase == trial.tight_phase == "validation" and not census.uses_gradients:
            sites = [kept.called_at or kept.made_at for kept in census.kept if kept.graph_bytes >= least]
            yield from (("drop_graph", site) for site in sites if site)
