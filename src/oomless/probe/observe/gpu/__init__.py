"""Finds out what fills a GPU: at each out-of-memory error, and at a few high points."""

from __future__ import annotations

from ...channel import emit
from ...compat.allocator import is_gpu_build
from ...events.census import FractionSet
from ...hooks import signals
from ...inspect import sites
from ...parts import install_parts
from .. import Options


def install(options: Options) -> None:
    if is_gpu_build():
        parts = ("memory_history", "graphs", "baseline", "samples", "attribution", "step_profile")
        install_parts(__name__, parts, options)
        signals.memory_fraction_set.connect(lambda fraction: emit(FractionSet(float(fraction), sites.user_site())))
