"""Options and endings that several commands have in common."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import click

from ..errors import Interrupted

if TYPE_CHECKING:
    from ..diagnose.model import Report

EXIT_STATUS = {"ok": 0, "fails": 1, "unsure": 3}
# Options end at the job's first word, so the job's own need no `--` before them.
JOB_COMMAND = {"allow_interspersed_args": False}


def complete_gpus(_context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    from ..virtual.catalog import CATALOG

    return [gpu.name for gpu in CATALOG if gpu.name.startswith(typed.lower())]


job_argument = click.argument("job", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
out_option = click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="Where to keep the record. Default: a new folder."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
ram_option = click.option("--ram", metavar="SIZE", help="The CPU RAM to judge against. Default: this machine's.")
then_option = click.option("--then", metavar="'COMMAND'", help="Also rehearse this command, from the first checkpoint.")
plan_option = click.option(
    "--plan", type=click.Path(path_type=Path), metavar="FILE", help="Apply a plan from `oomless fit`."
)
snapshot_option = click.option(
    "--snapshot", is_flag=True, help="Also export memory snapshots for PyTorch's own viewer. This slows each step."
)
network_option = click.option("--allow-network", is_flag=True, help="Let the job reach beyond this machine.")
downloads_option = click.option(
    "--allow-downloads", is_flag=True, help="Let the job fetch all but weights from the Hugging Face Hub. No uploads."
)
isolation_option = click.option(
    "--no-isolation",
    "isolation",
    flag_value=False,
    default=True,
    help="Let the job change real files. It writes junk checkpoints.",
)
seconds_option = click.option(
    "--seconds", type=click.FloatRange(min=1), default=60, show_default=True, metavar="N",
    help="The time that a shortened rehearsal plans for.",
)  # fmt: skip

_CHECK_OPTIONS = (
    ram_option,
    then_option,
    click.option("--full", is_flag=True, help="Shorten no loop."),
    click.option(
        "--values",
        type=click.Choice(["small", "all"]),
        default="small",
        show_default=True,
        help="Which tensors get computed values. With all, results are real and slow.",
    ),
    plan_option,
    json_option,
    out_option,
    seconds_option,
    click.option(
        "--assume",
        multiple=True,
        metavar="FILE:LINE",
        help="Accept the gaps at this line as harmless. May be repeated.",
    ),
    click.option("--all-ranks", is_flag=True, help="Run every rank of a large job, not just representative ones."),
    click.option(
        "--stall-after",
        type=click.FloatRange(min=0, min_open=True),
        metavar="SECONDS",
        help="How long without progress counts as a hang.",
    ),
    click.option("--scratch", metavar="SIZE", help="The most that the job may write to files."),
    snapshot_option,
    downloads_option,
    network_option,
    isolation_option,
    click.option(
        "--first-failure", is_flag=True, help="Stop where it runs out, without finding what the whole job needs."
    ),
)


def check_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that `check` and `compare` share."""
    return functools.reduce(lambda decorated, option: option(decorated), reversed(_CHECK_OPTIONS), command)


def show(report: Report, screen: TextIO, as_json: bool = False) -> None:
    """Print the report, and where it is kept. With JSON, that goes to stderr."""
    from ..report.json import to_json
    from ..report.terminal import print_report
    from ..report.text import plain

    if as_json:
        click.echo(to_json(report), file=screen)
    else:
        print_report(report, screen)
    if report.folder:
        click.echo(plain(f"  Record: {report.folder}"), file=sys.stderr if as_json else screen)


def answer(call: Callable[..., Report], job: tuple[str, ...], as_json: bool, options: dict[str, Any]) -> NoReturn:
    """Call `check`, `compare` or `fit` of the API, show its report, and exit by its verdict."""
    from ..launch.interrupts import interruptible
    from .progress import live_progress

    try:
        with interruptible(), live_progress() as progress:
            report = call(job, progress=progress, **options)
    except Interrupted as interrupt:
        report = interrupt.report
    show(report, sys.stdout, as_json)
    sys.exit(EXIT_STATUS[report.verdict])
