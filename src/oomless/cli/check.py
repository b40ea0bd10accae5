"""`oomless check`."""

from __future__ import annotations

from typing import Any

import click

from . import shared


@click.command("check", context_settings=shared.JOB_COMMAND, short_help="Will it fit? Rehearse it, with no GPU.")
@click.option(
    "--gpu", required=True, metavar="SPEC", shell_complete=shared.complete_gpus,
    help="The GPUs, such as t4, h100:8 or 11GiB. `oomless gpus` lists them.",
)  # fmt: skip
@shared.ram_option
@shared.then_option
@click.option("--full", is_flag=True, help="Shorten no loop.")
@click.option(
    "--values", type=click.Choice(["small", "all"]), default="small", show_default=True,
    help="Which tensors get computed values. With all, results are real and slow.",
)  # fmt: skip
@shared.plan_option
@shared.json_option
@shared.out_option
@shared.seconds_option
@click.option(
    "--assume", multiple=True, metavar="FILE:LINE", help="Accept the gaps at this line as harmless. May be repeated."
)
@click.option("--all-ranks", is_flag=True, help="Run every rank of a large job, not just representative ones.")
@click.option(
    "--stall-after", type=click.FloatRange(min=0, min_open=True), metavar="SECONDS",
    help="How long without progress counts as a hang.",
)  # fmt: skip
@click.option("--scratch", metavar="SIZE", help="The most that the job may write to files.")
@shared.snapshot_option
@shared.downloads_option
@shared.network_option
@shared.isolation_option
@shared.job_argument
def command(job: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Rehearse an unmodified training command on virtual GPUs, and say whether it fits or where it runs out.

    None of your files is changed. Exits with 0 for ok, 1 for fails and 3 for unsure.

    \b
    oomless check --gpu rtx3090 -- python train.py --batch-size 32
    oomless check --gpu h100:8 -- torchrun --nproc-per-node 8 train.py
    """
    from .. import api

    shared.answer(api.check, job, as_json, options)
