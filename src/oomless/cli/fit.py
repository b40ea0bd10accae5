"""`oomless fit`."""

from __future__ import annotations

import dataclasses
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from ..errors import UserError
from ..record import layout
from ..sizes import GIB
from . import shared

if TYPE_CHECKING:
    from ..fitting.batch import BatchRequest
    from ..fitting.outcome import Outcome
    from ..rehearse.retries import RehearsalConfig


@click.command("fit", context_settings=shared.JOB_COMMAND, short_help="Find a plan under which it fits, with no edit.")
@click.option(
    "--gpu", metavar="SPEC", shell_complete=shared.complete_gpus,
    help="The GPUs, such as t4, h100:8 or 11GiB. Default: this machine's, or the host alone.",
)  # fmt: skip
@shared.ram_option
@shared.then_option
@click.option(
    "--total-batch", type=click.IntRange(1, (1 << 31) - 1), metavar="N",
    help="Keep {batch} x {accumulate} x ranks equal to N.",
)  # fmt: skip
@click.option(
    "--from", "source", type=click.Path(path_type=Path), metavar="RECORD_DIR",
    help="Make a plan from the record of `oomless run`, without rehearsing.",
)  # fmt: skip
@shared.out_option
@shared.seconds_option
@shared.network_option
@shared.isolation_option
@shared.job_argument
def command(
    gpu: str | None, ram: int | None, then: list[str] | None, total_batch: int | None, source: Path | None,
    out: Path | None, seconds: float, allow_network: bool, no_isolation: bool, job: tuple[str, ...],
) -> None:  # fmt: skip
    """Rehearse until the cheapest plan is found that makes an unmodified command fit, and keeps its results.

    With {batch} and perhaps {accumulate} in the command, find the largest batch instead, which may change results.
    Exits with 0 for a plan that was rehearsed and is ok, 1 when nothing fits and 3 for unsure.

    \b
    oomless fit --gpu rtx3090 -- python train.py
    oomless fit --gpu t4 --total-batch 256 -- python train.py --batch-size {batch} --accumulate {accumulate}
    oomless fit --from RECORD_DIR
    """
    if source is not None:
        if job or gpu or ram or then or total_batch:
            raise UserError(
                "--from takes the command and the machine from the record.",
                "Give --from and --out alone, or leave --from out to rehearse a command.",
            )
        _from_record(source, out)
    from ..rehearse.retries import RehearsalConfig, check_rehearsal

    rehearsal = RehearsalConfig(
        list(job), gpu, ram, then, seconds=seconds, allow_network=allow_network, isolated=not no_isolation
    )
    check_rehearsal(rehearsal)
    request = _batch_request(rehearsal, total_batch)
    _check_out(out)
    if gpu is None:
        _on_this_machine(rehearsal, request, out)
    _search(rehearsal, request, out)


def _batch_request(rehearsal: RehearsalConfig, total: int | None) -> BatchRequest | None:
    from ..fitting.batch import BatchRequest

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
    """Before minutes are spent. The folder is filled only at the end, so an interrupted search leaves it as it was."""
    from ..record.folder import check_is_free
    from ..record.plan_file import is_written_plan

    if out is None:
        return
    missing = [folder for folder in (out, *out.parents) if not folder.exists()]
    check_is_free(shared.new_record_folder(out))
    for folder in missing:
        folder.rmdir()
    if (out / layout.PLAN).exists() and not is_written_plan(out / layout.PLAN):
        raise UserError(
            f"{out / layout.PLAN} exists, and oomless did not write it.", "Choose another folder with --out."
        )


def _on_this_machine(rehearsal: RehearsalConfig, request: BatchRequest | None, out: Path | None) -> NoReturn:
    from ..fitting.machine import local_spec
    from ..rehearse.virtual_gpus import NoCudaBuild

    spec, why = local_spec(), "No GPU was found on this machine"
    try:
        if spec is not None:
            _search(dataclasses.replace(rehearsal, spec=spec), request, out, f"Planned for this machine's {spec}.")
    except NoCudaBuild:
        why = "The job's torch has no CUDA"
    _search(rehearsal, request, out, f"{why}, so it is judged on the host alone. Name a GPU with --gpu.")


def _search(
    rehearsal: RehearsalConfig, request: BatchRequest | None, out: Path | None, note: str | None = None
) -> NoReturn:
    from ..fitting.outcome import find_plan
    from ..fitting.trial_runner import staged
    from ..report.progress import LiveProgress

    progress = LiveProgress("Rehearsing")
    with staged(dataclasses.replace(rehearsal, observers=[progress]), progress.begin) as runner:
        with progress:
            outcome = find_plan(runner, request)
        folder = shared.new_record_folder(out)
        runner.keep(outcome.trial, folder)
    outcome.report.notes += filter(None, [note])
    outcome.report.next_commands += _other_searches(outcome, rehearsal, request.total if request else None)
    _finish(outcome, rehearsal.command, rehearsal.then, folder)


def _other_searches(outcome: Outcome, rehearsal: RehearsalConfig, total: int | None) -> list[str]:
    """Those that may succeed where this one did not."""
    replace, then, count = dataclasses.replace, rehearsal.then, len(rehearsal.gpus)
    if outcome.found.ignored_argument and outcome.trial.lacks_room:
        fill = outcome.trial.plan.command
        return [_fit_command(replace(rehearsal, command=fill(rehearsal.command), then=then and fill(then)), None)]
    others = [replace(rehearsal, ram_bytes=outcome.enough_ram)] if outcome.enough_ram else []
    if gpu := outcome.found.smallest_card:
        others.append(replace(rehearsal, spec=gpu if count == 1 else f"{gpu}:{count}"))
    return [_fit_command(other, total) for other in others]


def _fit_command(rehearsal: RehearsalConfig, total: int | None) -> str:
    ram, then = rehearsal.ram_bytes, rehearsal.then
    options = {
        "--gpu": rehearsal.spec,
        "--ram": ram and f"{ram / GIB:g}GiB",
        "--then": then and shlex.join(then),
        "--total-batch": total,
    }
    words = [str(word) for option in options.items() if option[1] for word in option]
    return shlex.join(["oomless", "fit", *words, "--", *rehearsal.command])


def _from_record(source: Path, out: Path | None) -> NoReturn:
    from ..fitting.unrehearsed import plan_from
    from ..record.reader import read_record

    record = read_record(source)
    _check_out(out)
    outcome = plan_from(record)
    if outcome.plan and Path(record.job.folder) != Path.cwd():
        outcome.report.notes.append(f"Start it from {record.job.folder}, as the recorded job was.")
    _finish(
        outcome, record.job.command, record.then.job.command if record.then else None, shared.new_record_folder(out)
    )


def _finish(outcome: Outcome, job: list[str], then: list[str] | None, folder: Path) -> NoReturn:
    from ..record.plan_file import write_plan

    report, plan, path = outcome.report, outcome.plan, folder / layout.PLAN
    path.unlink(missing_ok=True)  # an earlier search's plan must not pass for this one's
    if plan is not None:
        write_plan(dataclasses.replace(plan, made_for=job), path)
        outcome.found.plan_file = str(path)
        runs = [["oomless", "run", "--plan", str(path), "--", *plan.command(each)] for each in (job, then) if each]
        report.next_commands[:0] = map(shlex.join, runs)
    shared.present(report, folder, sys.stdout)
    sys.exit(shared.EXIT_STATUS[report.verdict])
