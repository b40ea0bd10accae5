"""Listens to the job and writes events. Nothing here changes what the job computes, or knows whether it is real."""

from __future__ import annotations

from typing import NamedTuple

from ..parts import install_parts

_PARTS = (
    "process",
    "allocator",
    "loader_events",
    "model_state",
    "phases",
    "batch_in_hand",
    "timeline",
    "gpu",
    "oom",
    "recovery",
    "host",
    "contexts",
    "heartbeat_writer",
    "ranks",
)


class Options(NamedTuple):
    detailed: bool = False  # the job is short, so record what would swell a long one's record or slow it
    export_snapshot: bool = False


def install(options: Options) -> None:
    install_parts(__name__, _PARTS, options)
