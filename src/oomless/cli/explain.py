"""`oomless explain`: a report from a log, a snapshot, a record or a running process."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

import click

from ..errors import UserError
from . import shared


@click.command("explain")
@click.argument("source", required=False, type=click.Path(allow_dash=True, readable=False))
@click.option("--pid", type=click.IntRange(min=1), metavar="PID", help="Look at a running job instead of a file.")
@shared.json_option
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
    from .. import api
    from ..record.folder import new_record_folder
    from ..report.files import write_report

    report = api.explain(sys.stdin.buffer if source == "-" else source, pid=pid, out=out)
    if out is None and not as_json:
        with contextlib.suppress(UserError):  # a read-only home costs the page, not the answer
            write_report(report, new_record_folder(None))
    shared.show(report, sys.stdout, as_json)
