"""Pretrained weights and kernels that a rehearsal did without."""

from __future__ import annotations

from dataclasses import dataclass

from .base import Event, Frame


@dataclass
class WeightsReplaced(Event):
    """Placeholders stood in for weights that were not on disk. A later event for the same source replaces this."""

    source: str  # a folder, a name on a hub, or a URL
    size_bytes: int | None  # None while their shapes are unknown
    site: Frame | None


@dataclass
class KernelLeftOut(Event):
    """A compiled kernel could not be fetched from a hub, so PyTorch's own operators did its work."""

    name: str
