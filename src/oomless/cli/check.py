"""`oomless check`."""

from __future__ import annotations

from typing import Any

import click

from . import shared


@click.command("check", context_settings=shared.JOB_COMMAND, short_help="Will it fit? Rehearse it, with no GPU.")
@click.option(
    "--gpu", metavar="SPEC", shell_complete=shared.complete_gpus,
    help="The GPUs, such as t4, h100:8 or 11GiB. `oomless gpus` lists them. Default: this machine's.",
)  # fmt: skip
@shared.check_options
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
