"""`oomless check`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from . import shared

if TYPE_CHECKING:
    from ..record.plan import Plan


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
    help="Which tensors get true values. With all, results are true and slow.",
)  # fmt: skip
@shared.plan_option
@shared.out_option
@shared.seconds_option
@click.option("--all-ranks", is_flag=True, help="Run every rank of a large job, not just representative ones.")
@click.option(
    "--stall-after", type=click.FloatRange(min=0, min_open=True), metavar="SECONDS",
    help="How long without progress counts as a hang.",
)  # fmt: skip
@click.option("--scratch", callback=shared.size, metavar="SIZE", help="The most that the job may write to files.")
@shared.snapshot_option
@shared.network_option
@shared.isolation_option
@shared.job_argument
def command(
    gpu: str, ram: int | None, then: list[str] | None, full: bool, values: Literal["small", "all"], plan: Plan | None,
    out: Path | None, seconds: float, all_ranks: bool, stall_after: float | None, scratch: int | None, snapshot: bool,
    allow_network: bool, no_isolation: bool, job: tuple[str, ...],
) -> None:  # fmt: skip
    """Rehearse an unmodified training command on virtual GPUs, and say whether it fits or where it runs out.

    None of your files is changed. Exits with 0 for ok, 1 for fails and 3 for unsure.

    \b
    oomless check --gpu rtx3090 -- python train.py --batch-size 32
    oomless check --gpu h100:8 -- torchrun --nproc-per-node 8 train.py
    """
    from ..diagnose.verdict import diagnose
    from ..rehearse.retries import RehearsalConfig, check_rehearsal, rehearse
    from ..report.progress import LiveProgress

    progress = LiveProgress("Rehearsing")
    rehearsal = RehearsalConfig(
        list(job), gpu, ram, then, full, values, seconds, plan, allow_network, isolated=not no_isolation,
        scratch_bytes=scratch, all_ranks=all_ranks, stall_after=stall_after, export_snapshot=snapshot,
        observers=[progress],
    )  # fmt: skip
    check_rehearsal(rehearsal)
    folder = shared.new_record_folder(out)
    with progress:
        record = rehearse(rehearsal, folder)
    report = diagnose(record)
    shared.present(report, folder, sys.stdout)
    sys.exit(shared.EXIT_STATUS[report.verdict])
