"""`oomless fit`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from . import shared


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
    "--from", "from_record", type=click.Path(path_type=Path), metavar="RECORD_DIR",
    help="Make a plan from the record of `oomless run`, without rehearsing.",
)  # fmt: skip
@click.option(
    "--may-change-results", is_flag=True, help="Choose the fastest option that fits, even one that changes results."
)
@shared.json_option
@shared.out_option
@shared.seconds_option
@shared.downloads_option
@shared.network_option
@shared.isolation_option
@shared.job_argument
def command(job: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Rehearse until the cheapest plan is found that makes an unmodified command fit, and keeps its results.

    With {batch} and perhaps {accumulate} in the command, find the largest batch instead, which may change results.
    Exits with 0 for a plan that was rehearsed and is ok, 1 when nothing fits and 3 for unsure.

    \b
    oomless fit --gpu rtx3090 -- python train.py
    oomless fit --gpu t4 --total-batch 256 -- python train.py --batch-size {batch} --accumulate {accumulate}
    oomless fit --from RECORD_DIR
    """
    from .. import api

    shared.answer(api.fit, job, as_json, options)
