"""What a training step is made of. Written only while a plan sets the batch, to check that the script obeys."""

from __future__ import annotations

from dataclasses import dataclass

from .base import Event


@dataclass
class BatchTrained(Event):
    """The first backward pass, and the batch in hand if a loader gave one."""

    loader: int | None
    shapes: list[list[int]]
    batch_norm: bool  # such a layer is in training mode


@dataclass
class UpdateCounted(Event):
    """What lay between two updates by the first optimizer, before any counter was advanced or iteration left out."""

    backwards: int
    batches: int  # from the loader that feeds training
