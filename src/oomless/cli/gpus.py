"""`oomless gpus`: the cards that `--gpu` accepts."""

from __future__ import annotations

import click
from rich.console import Console
from rich.table import Table

from ..sizes import MIB, format_size
from ..virtual.cards import CATALOGUE


@click.command("gpus")
def command() -> None:
    """List the cards that --gpu accepts."""
    table = Table(box=None, pad_edge=False)
    table.add_column("Name", no_wrap=True)
    for heading in ("Memory", "Context", "Compute"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Card")
    for card in CATALOGUE:
        context = f"{'~' if card.estimated else ''}{card.context_bytes // MIB} MiB"
        capability = ".".join(map(str, card.compute_capability))
        label = card.label.removeprefix("NVIDIA ").removeprefix("GeForce ")
        aliases = f" ({', '.join(card.aliases)})" if card.aliases else ""
        table.add_row(card.name, format_size(card.capacity_bytes), context, capability, label + aliases)
    console = Console(highlight=False, markup=False)
    console.print(table)
    console.print("\nContext is what each process takes before it allocates anything.")
    console.print("~ marks a card whose memory or context is an estimate.")
    console.print("A size is a card too: --gpu 16GiB. For several: --gpu h100:8, --gpu t4,rtx3090.")
