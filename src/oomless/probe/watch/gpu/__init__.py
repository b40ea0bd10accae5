"""Finds out what fills a card: at each out-of-memory error, and at a few high points."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ... import sites
from ...channel import emit
from ...events.census import FractionSet
from ...patch import around
from ...settings import Settings
from . import census, graphs, history, levels, samples


def install(settings: Settings) -> None:
    if not torch.version.cuda and not getattr(torch.version, "hip", None):
        return
    history.install(settings)
    graphs.install()
    levels.install()
    samples.install()
    census.install()
    around(torch.cuda, "set_per_process_memory_fraction", _set_fraction)


def _set_fraction(original: Callable[..., None], fraction: Any, *args: Any, **kwargs: Any) -> None:
    original(fraction, *args, **kwargs)
    emit(FractionSet(float(fraction), sites.user_site()))
