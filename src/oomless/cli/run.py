"""`oomless run`."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import UserError
from ..record.folder import new_record_folder
from . import shared

if TYPE_CHECKING:
    from ..launch.real_run import RunConfig, WatchedJob

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    watched, folder = _prepare(RunConfig(list(job), stall_after, on_stall == "kill", fixes, snapshot), out)
    status = watched.run()
    _show_report(folder)
    exit_like(status)


def _prepare(config: RunConfig, out: Path | None) -> tuple[WatchedJob, Path]:
    """Prepare the record. A mistake in --out is the user's to fix; any other obstacle must not stop the job."""
    from ..launch.real_run import WatchedJob, run_unwatched

    try:
        folder = new_record_folder(out)
        return WatchedJob(config, folder, lambda: _show_report(folder), _say), folder
    except UserError as error:
        if out is not None and getattr(error.__context__, "errno", None) not in _DISK_FULL:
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


def _say(line: str) -> None:
    from ..report.text import plain

    with contextlib.suppress(OSError):
        click.echo(plain(line and f"oomless: {line}"), err=True)
