"""Applies a plan from outside the script.

Each fix has a precondition. Where it does not hold, the fix is declined and the job goes on without it, or the job
gets an exception. It never computes something else in silence.
"""

from __future__ import annotations

import importlib
from typing import Any

from ..guard import report_fault
from ..settings import Settings

# Each module, and the keys of the plan that need it.
_PARTS = {
    "limits": ("expandable_segments", "raise_descriptor_limit"),
    "checkpoints": ("load_to_cpu",),
    "datasets": ("share_datasets",),
    "worker_tensors": ("keep_cuda_out_of_workers",),
    "passes": ("drop_graph", "recompute", "offload_above", "survey"),
}


def install(settings: Settings) -> None:
    plan = settings.plan or {}
    for part, keys in _PARTS.items():
        if any(_is_on(plan.get(key)) for key in keys):
            try:
                importlib.import_module(f".{part}", __package__).install(plan, settings)
            except Exception:
                report_fault(f"fixes.{part}")


def _is_on(value: Any) -> bool:
    return bool(value) or type(value) is int  # a budget may be zero
