"""What only a rehearsal does: values for small tensors, and shortened loops."""

from __future__ import annotations

import importlib

import torch

from ..guard import report_fault
from ..settings import Settings


def install(settings: Settings) -> None:
    parts = ["values", "ranks"] if torch.version.cuda else []
    parts += ["saves"] if settings.full else ["saves", "batches", "loops"]
    parts += ["host", "updates"]
    for part in parts:
        try:
            importlib.import_module(f".{part}", __name__).install(settings)
        except Exception:
            report_fault(f"rehearse.{part}")
