"""Predict, explain and fix out-of-memory failures and hangs in PyTorch training.

The names here keep one copy of a dataset on each machine. They are loaded on first use, and never import torch.
"""

from __future__ import annotations

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from .probe.shared import ReadOnlyError, SharedDict, SharedList, share
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .probe import shared

        return getattr(shared, name)


__all__ = ["ReadOnlyError", "SharedDict", "SharedList", "share"]
