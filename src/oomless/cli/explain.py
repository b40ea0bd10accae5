"""`oomless explain`: a report from a log, a snapshot, a record or a running process."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import UserError
from .shared import new_record_folder, present

if TYPE_CHECKING:
    from ..diagnose.model import Report
    from ..record.inputs import Input

_WHAT = "Give one of a log, a snapshot, a record's folder, - for standard input, or --pid PID."


@click.command("explain")
@click.argument("source", required=False, type=click.Path(allow_dash=True, readable=False))
@click.option("--pid", type=click.IntRange(min=1), metavar="PID", help="Look at a running job instead of a file.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write report.json and report.html here. Default: a new folder in your state directory.",
)
def command(source: str | None, pid: int | None, as_json: bool, out: Path | None) -> None:
    """Say why a job failed or hangs.

    SOURCE is a log (plain, compressed or a notebook), a PyTorch memory snapshot, the folder of an earlier oomless
    record, or - for standard input. Files need neither torch nor a GPU. Exits with 0 once it has read its input.

    \b
    Examples:
      oomless explain train.log
      python train.py 2>&1 | oomless explain -
      oomless explain --pid 4242
    """
    if (source is None) == (pid is None):
        raise UserError("Nothing to explain." if pid is None else "Both a file and --pid were given.", _WHAT)
    report = _explain_path(source) if source is not None else _explain_pid(pid or 0)
    if as_json:
        _print_json(report, out)
    else:
        _show(report, out)


def _show(report: Report, out: Path | None) -> None:
    from ..report.terminal import print_report

    try:
        folder = new_record_folder(out)
    except UserError:
        if out:
            raise
        print_report(report, sys.stdout)  # a read-only home costs the page, not the answer
    else:
        present(report, folder, sys.stdout)


def _print_json(report: Report, out: Path | None) -> None:
    from ..report.json import to_json

    if out:
        from ..report.files import write_report

        write_report(report, new_record_folder(out))
    click.echo(to_json(report))


def _explain_pid(pid: int) -> Report:
    from ..launch.attach import explain_pid

    return explain_pid(pid)


def _explain_path(name: str) -> Report:
    from ..record.inputs import Input

    path = Path(name)
    try:
        if name == "-":
            return _explain_input(Input(sys.stdin.buffer, "Standard input"))
        if path.is_dir():
            return _explain_record(path)
        with path.open("rb") as file:
            return _explain_input(Input(file, name, path.stat().st_size))
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}.", _WHAT) from error


def _explain_record(folder: Path) -> Report:
    from ..diagnose.verdict import diagnose
    from ..record.reader import read_record

    report = diagnose(read_record(folder))
    quoted = shlex.quote(str(folder.absolute()))
    report.next_commands = [each.replace("RECORD_DIR", quoted) for each in report.next_commands]
    return report


def _explain_input(source: Input) -> Report:
    from ..record.snapshots import is_snapshot, read_snapshot

    if is_snapshot(source):
        from ..diagnose.external.snapshots import diagnose_snapshot

        return diagnose_snapshot(read_snapshot(source))
    from ..diagnose.external.logs import diagnose_log
    from ..record.logs import read_log

    report = diagnose_log(read_log(source))
    if report.failure is None:
        source.require_whole()
    return report
