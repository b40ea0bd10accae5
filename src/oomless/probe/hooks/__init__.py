"""Patches each target once, and sends what happens there on as signals. Nothing here writes an event.

Module calls are left alone: hooks on them cost time in every step, and change what torch.compile does.
"""

from __future__ import annotations

from ..parts import install_parts


def install() -> None:
    install_parts(__name__, ("processes", "cuda", "training", "loaders", "workers", "distributed"))
