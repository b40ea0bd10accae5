"""Observes the job and writes events. Nothing here changes what the job computes."""

from __future__ import annotations

import importlib

from ..guard import report_fault
from ..settings import Settings

# Each has `install(settings)`. One that fails leaves the others working.
_PARTS = (
    "process",
    "allocator",
    "hooks",
    "loaders",
    "phases",
    "timeline",
    "gpu",
    "oom",
    "recovery",
    "host",
    "contexts",
    "beats",
    "collectives",
)


def install(settings: Settings) -> None:
    for part in _PARTS:
        try:
            importlib.import_module(f".{part}", __name__).install(settings)
        except Exception:
            report_fault(f"watch.{part}")
