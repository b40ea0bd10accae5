"""What only a rehearsal does: values for small tensors, shortened loops, and representative ranks."""

from __future__ import annotations

from ..parts import install_parts
from ..settings import Settings
from . import budget


def install(settings: Settings) -> None:
    import torch  # the loop policy beside this must import without it

    budget.settings = settings
    parts = ["values", "ranks.launchers", "capacity"] if torch.version.cuda else []
    parts += ["saves"] if settings.full else ["saves", "batches", "loops.tracer", "idle_optimizers"]
    parts += ["weights", "initialisation", "host", "updates"]
    parts += ["timing.stretches", "timing.loading"] if settings.estimates_time else []
    install_parts(__name__, parts, settings)
