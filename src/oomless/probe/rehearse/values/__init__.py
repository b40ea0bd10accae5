"""Gives values to the tensors of the virtual card, whose kernels do nothing. `docs/values.md` has the rules."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ...guard import guarded
from ...patch import around
from ...settings import Settings
from . import cells, exits, switch
from .exits import follow
from .switch import paused
from .turns import begin_turn, resume

__all__ = ["begin_turn", "follow", "held_bytes", "install", "paused", "resume"]


def install(settings: Settings) -> None:
    """Prepare the layer. It starts with CUDA, so a process that never uses the card pays nothing."""
    switch.state.exact = settings.values == "all"

    def start_after(initialise: Callable[[], Any]) -> Any:
        result = initialise()
        _start()
        return result

    if hasattr(torch._C, "_cuda_init"):
        around(torch._C, "_cuda_init", start_after)


def held_bytes() -> int:
    """The host memory that holds values now. A real run would not need it."""
    return cells.budget.used


@guarded
def _start() -> None:
    from . import registry

    if not switch.state.started:
        registry.register_all()
        switch.start()
        exits.watch_callbacks()
