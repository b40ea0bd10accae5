"""`oomless run`."""

from __future__ import annotations

import contextlib
import math
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import UserError, is_disk_full
from ..record.folder import new_record_folder
from . import shared

if TYPE_CHECKING:
    from ..launch.real_run import RunConfig, WatchedJob


@click.command(
    "run", context_settings=shared.JOB_COMMAND, short_help="Watch a real job, and say why it fails or hangs."
)
@click.option(
    "--stall-after", type=click.FloatRange(min=0, min_open=True), default=300, show_default=True, metavar="SECONDS",
    help="How long without progress counts as a hang.",
)  # fmt: skip
@click.option(
    "--on-stall", type=click.Choice(["report", "kill"]), default="report", show_default=True,
    help="Whether to leave a hung job running after the report, or to end it.",
)  # fmt: skip
@shared.plan_option
@shared.out_option
@shared.snapshot_option
@shared.job_argument
def command(
    stall_after: float, on_stall: str, plan: Path | None, out: Path | None, snapshot: bool, job: tuple[str, ...]
) -> None:
    """Run an unmodified command as it would have run, and say why if it runs out of memory or hangs.

    The report goes to stderr. Exits as the command did. On several machines, give each the same --out.

    \b
    oomless run -- python train.py
    oomless run --stall-after 120 --on-stall kill --out /shared/record -- torchrun --nnodes 2 ... train.py
    """
    if sys.platform != "linux":
        raise UserError("`oomless run` needs Linux.", "Save the job's output, and give it to `oomless explain`.")
    from ..launch.command import check_command
    from ..launch.forwarding import exit_like
    from ..launch.real_run import RunConfig
    from ..record.plan_file import read_plan_for

    if math.isnan(stall_after):
        raise UserError("--stall-after is not a number.", "Give it in seconds, as in: --stall-after 300")
    fixes = read_plan_for(plan, Path.cwd()) if plan else None
    check_command(job, Path.cwd(), os.environ)
    exit_like(_prepare(RunConfig(list(job), stall_after, on_stall == "kill", fixes, snapshot), out).run())


def _prepare(config: RunConfig, out: Path | None) -> WatchedJob:
    """Prepare the record. A mistake in --out is the user's to fix; any other obstacle must not stop the job."""
    from ..launch.real_run import Voice, WatchedJob, run_unwatched

    try:
        return WatchedJob(config, new_record_folder(out), Voice(_say, _show_report, _say_cause))
    except UserError as error:
        if out is not None and not is_disk_full(error.__context__):
            raise
        reason = error.cause
    except OSError as error:
        reason = f"Cannot write the record: {error.strerror}."
    if config.plan:
        raise UserError(f"{reason} The plan cannot be applied without one.", "Choose another folder with --out.")
    _say(f"{reason} The job runs unwatched.")
    run_unwatched(config.command)


def _show_report(folder: Path) -> None:
    try:
        from ..diagnose.records import diagnose
        from ..launch.nodes import taking_turns
        from ..record.reader import read_record
        from ..report.files import write_report

        _say("")
        with taking_turns(folder):  # so that the last machine to end leaves the fullest report
            report = diagnose(read_record(folder))
            try:
                write_report(report, folder)
            finally:
                shared.show(report, sys.stderr)
    except UserError as error:
        _say(error.cause)
    except (Exception, SystemExit) as error:  # Rich exits on a closed pipe
        _say(f"No report could be made ({error!r}). The record is in {folder}.")


def _say_cause(folder: Path) -> None:
    """Say now what the report would say after a kill for lack of RAM. That kill may take oomless and its folder too."""
    with contextlib.suppress(Exception):
        from ..diagnose.records import diagnose
        from ..record.reader import read_record

        record = read_record(folder)
        record.cut_off = record.statuses
        for finding in diagnose(record).findings[:1]:
            at = f" At {finding.file}:{finding.line}." if finding.file else ""
            _say(" ".join([f"{finding.summary}{at}", *(f"{each.summary}." for each in finding.remedies[:1])]))
    _say(f"If the job is killed and oomless with it, run: oomless explain {shlex.quote(str(folder))}")


def _say(line: str) -> None:
    from ..report.text import plain

    with contextlib.suppress(OSError):
        click.echo(plain(line and f"oomless: {line}"), err=True)
