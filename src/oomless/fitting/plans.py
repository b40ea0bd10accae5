"""Finds a plan for a command or a record, and keeps it in a folder with its report."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import shlex
from pathlib import Path

from ..diagnose.model import Report
from ..diagnose.notes import fit_from
from ..errors import Interrupted, UserError
from ..launch.local_gpus import local_spec
from ..record import layout
from ..record.folder import check_is_free, new_record_folder, own_record_folder
from ..record.plan_file import is_written_plan, write_plan
from ..record.reader import read_record
from ..rehearse.config import RehearsalConfig
from ..rehearse.progress import OnProgress
from ..rehearse.virtual_gpus import NoCudaBuild
from .batch import BatchRequest
from .commands import other_searches
from .outcome import Outcome, find_plan
from .trial_runner import trial_runner
from .unrehearsed import plan_from


def fit_command(
    rehearsal: RehearsalConfig,
    total_batch: int | None,
    may_change_results: bool,
    out: Path | None,
    on_progress: OnProgress,
) -> tuple[Report, Path]:
    """Search by rehearsing. Return the report, and the folder that holds the plan and its record."""
    request = _batch_request(rehearsal, total_batch)
    _check_out(out)
    search = functools.partial(_search, request, may_change_results, out, on_progress)
    if rehearsal.spec is not None:
        return search(rehearsal)
    spec, why = local_spec(rehearsal.environment), "No GPU was found on this machine"
    try:
        if spec is not None:
            local = dataclasses.replace(rehearsal, spec=spec)
            return search(local, f"Planned for this machine's {spec}.")
    except NoCudaBuild:
        why = "The job's torch has no CUDA"
    note = f"{why}, so it is judged on the host alone. Name a GPU with --gpu."
    return search(rehearsal, note)


def fit_record(source: Path, out: Path | None, cwd: Path) -> tuple[Report, Path]:
    """Make an unrehearsed plan from a record. Return the report, and the folder that holds the plan."""
    record = read_record(source)
    _check_out(out)
    outcome = plan_from(record)
    if outcome.plan and Path(record.job.folder) != cwd:
        outcome.report.notes.append(f"Start it from {record.job.folder}, as the recorded job was.")
    folder = new_record_folder(out)
    _keep_plan(outcome, record.job.command, record.then.job.command if record.then else None, folder)
    return outcome.report, folder


def _batch_request(rehearsal: RehearsalConfig, total: int | None) -> BatchRequest | None:
    first, both = " ".join(rehearsal.command), " ".join([*rehearsal.command, *(rehearsal.then or ())])
    if "{batch}" in first:
        return BatchRequest("{accumulate}" in both, total)
    if total is not None or "{accumulate}" in both or "{batch}" in both:
        what = (
            "--total-batch" if total is not None else "{accumulate}" if "{accumulate}" in both else "{batch} in --then"
        )
        raise UserError(
            f"{what} needs {{batch}} in the command.",
            "Write it where the batch size goes, as in: python train.py --batch-size {batch}",
        )
    return None


def _check_out(out: Path | None) -> None:
    """Refuse a bad folder before minutes are spent, and leave it as it was, in case the search is interrupted."""
    if out is None:
        return
    missing = [folder for folder in (out, *out.parents) if not folder.exists()]
    check_is_free(new_record_folder(out))
    for folder in missing:
        folder.rmdir()
    if (out / layout.PLAN).exists() and not is_written_plan(out / layout.PLAN):
        raise UserError(
            f"{out / layout.PLAN} exists, and oomless did not write it.", "Choose another folder with --out."
        )


def _search(
    request: BatchRequest | None,
    may_change_results: bool,
    out: Path | None,
    on_progress: OnProgress,
    rehearsal: RehearsalConfig,
    note: str = "",
) -> tuple[Report, Path]:
    with trial_runner(rehearsal, on_progress) as runner:
        outcome = find_plan(runner, request, may_change_results)
        with own_record_folder(out) as folder:
            runner.keep(outcome.trial, folder)
    report = outcome.report
    report.notes += filter(None, [note])
    report.next_commands += [fit_from(folder)] if outcome.has_waste else []
    report.next_commands += other_searches(outcome, rehearsal, request.total if request else None)
    _keep_plan(outcome, rehearsal.command, rehearsal.then, folder)
    if outcome.was_interrupted:
        report.folder = folder
        raise Interrupted(report)
    return report, folder


def _keep_plan(outcome: Outcome, job: list[str], then: list[str] | None, folder: Path) -> None:
    report, plan, path = outcome.report, outcome.plan, folder / layout.PLAN
    path.unlink(missing_ok=True)  # an earlier search's plan must not pass for this one's
    for stale in filter(is_written_plan, folder.glob(layout.OTHER_PLANS.format("*"))):
        stale.unlink()
    free = (
        each for each in map(folder.joinpath, map(layout.OTHER_PLANS.format, itertools.count(1))) if not each.exists()
    )
    for (option, trial), other in zip(outcome.others, free, strict=False):
        write_plan(dataclasses.replace(trial.plan, made_for=job, rehearsed=option.verdict == "ok"), other)
        option.plan_file = str(other)
    for option in report.options:
        option.plan_file = str(path) if option.chosen and plan else option.plan_file
    if plan is None and outcome.others:
        report.next_commands.insert(
            0, shlex.join(["oomless", "run", "--plan", outcome.others[0][0].plan_file or "", "--", *job])
        )
    if plan is not None:
        write_plan(dataclasses.replace(plan, made_for=job), path)
        outcome.found.plan_file = str(path)
        runs = [["oomless", "run", "--plan", str(path), "--", *plan.command(each)] for each in (job, then) if each]
        report.next_commands[:0] = map(shlex.join, runs)
