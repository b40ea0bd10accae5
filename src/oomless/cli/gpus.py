"""`oomless gpus`: the GPUs that `--gpu` accepts."""

from __future__ import annotations

import click
from rich.console import Console
from rich.table import Table

from ..sizes import MIB, format_size
from ..virtual.catalog import CATALOG


@click.command("gpus")
def command() -> None:
    """List the GPUs that --gpu accepts."""
    table = Table(box=None, pad_edge=False)
    table.add_column("Name", no_wrap=True)
    for heading in ("Memory", "Context", "Compute", "TFLOP/s", "GB/s"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("GPU")
    for gpu in CATALOG:
        context = f"{'~' if gpu.estimated else ''}{gpu.context_bytes // MIB} MiB"
        capability = ".".join(map(str, gpu.compute_capability))
        label = gpu.label.removeprefix("NVIDIA ").removeprefix("GeForce ")
        speeds = (f"{gpu.speeds.half / 1e12:,.0f}", f"{gpu.speeds.memory / 1e9:,.0f}") if gpu.speeds else ("", "")
        aliases = f" ({', '.join(gpu.aliases)})" if gpu.aliases else ""
        table.add_row(gpu.name, format_size(gpu.capacity_bytes), context, capability, *speeds, label + aliases)
    console = Console(highlight=False, markup=False)
    console.print(table)
    console.print("\nContext is what each process takes before it allocates anything.")
    console.print("~ marks a GPU whose memory or context is an estimate.")
    console.print("TFLOP/s are in half precision, without sparsity.")
    console.print("A size with a compute capability is a GPU too: --gpu 16GiB@7.5. So is a MIG slice: a100-3g.20gb.")
    console.print("For several: --gpu h100:8, --gpu t4,rtx3090.")
