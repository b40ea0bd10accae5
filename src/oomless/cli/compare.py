"""`oomless compare`."""

from __future__ import annotations

from typing import Any

import click

from . import shared


@click.command("compare", context_settings=shared.JOB_COMMAND, short_help="On which GPU, and how long will it take?")
@click.option(
    "--gpu", "gpus", multiple=True, metavar="SPEC", shell_complete=shared.complete_gpus,
    help="One machine's GPUs, such as t4 or h100:8. Repeat it for each machine.",
)  # fmt: skip
@click.option("--price", multiple=True, metavar="SPEC=PER_HOUR", help="What an hour of it costs. May be repeated.")
@shared.check_options
@shared.job_argument
def command(job: tuple[str, ...], price: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Rehearse an unmodified training command for several machines, and show the verdict, peak, time and cost of each.

    {gpus} in the command stands for the count of GPUs. Exits with 0 if it fits on any, with 1 if it fails on all, and
    else with 3.

    \b
    oomless compare --gpu l4 --gpu a100 --gpu h100 --price h100=2.49 -- python train.py
    oomless compare --gpu h100:4 --gpu h100:8 -- torchrun --nproc-per-node {gpus} train.py
    """
    from .. import api
    from ..comparing.prices import split_prices

    shared.answer(api.compare, job, as_json, {**options, "prices": split_prices(price)})
