"""Options and endings that several commands have in common."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from ..errors import UserError
from ..record.folder import new_record_folder as new_record_folder
from ..sizes import parse_size

if TYPE_CHECKING:
    from ..diagnose.model import Report
    from ..record.plan import Plan

EXIT_STATUS = {"ok": 0, "fails": 1, "unsure": 3}
# Options end at the job's first word, so the job's own need no `--` before them.
JOB_COMMAND = {"allow_interspersed_args": False}


def size(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    return None if text is None else parse_size(text)


def _words(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str] | None:
    try:
        return None if text is None else shlex.split(text)
    except ValueError as error:
        raise UserError(f"Cannot read the command of --then: {error}.", "Quote it as you would in a shell.") from None


def _plan(_context: click.Context, _option: click.Parameter, path: Path | None) -> Plan | None:
    if path is None:
        return None
    from ..record.plan_file import check_sites, read_plan

    plan = read_plan(path)
    check_sites(plan, Path.cwd())
    return plan


def complete_gpus(_context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    from ..virtual.catalog import CATALOG

    return [gpu.name for gpu in CATALOG if gpu.name.startswith(typed.lower())]


job_argument = click.argument("job", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
out_option = click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="Where to keep the record. Default: a new folder."
)
ram_option = click.option(
    "--ram", callback=size, metavar="SIZE", help="The CPU RAM to judge against. Default: this machine's."
)
then_option = click.option(
    "--then", callback=_words, metavar="'COMMAND'", help="Also rehearse this command, from the first checkpoint."
)
plan_option = click.option(
    "--plan", type=click.Path(path_type=Path), callback=_plan, metavar="FILE", help="Apply a plan from `oomless fit`."
)
snapshot_option = click.option(
    "--snapshot", is_flag=True, help="Also export memory snapshots for PyTorch's own viewer. This slows each step."
)
network_option = click.option("--allow-network", is_flag=True, help="Let the job reach beyond this machine.")
isolation_option = click.option(
    "--no-isolation", is_flag=True, help="Let the job change real files. It writes junk checkpoints."
)
seconds_option = click.option(
    "--seconds", type=click.FloatRange(min=1), default=60, show_default=True, metavar="N",
    help="The time that a shortened rehearsal plans for.",
)  # fmt: skip


def present(report: Report, folder: Path, screen: TextIO) -> None:
    """Keep the report in the record's folder, and show it."""
    from ..report.files import write_report
    from ..report.terminal import print_report
    from ..report.text import plain

    report.next_commands = [each.replace("RECORD_DIR", shlex.quote(str(folder))) for each in report.next_commands]
    try:
        print_report(report, screen)
    finally:  # the screen may be a closed pipe
        write_report(report, folder)
    click.echo(plain(f"  Record: {folder}"), file=screen)
