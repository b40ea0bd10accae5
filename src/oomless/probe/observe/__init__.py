"""Listens to the job and writes events. Nothing here changes what the job computes, or knows whether it is real."""

from __future__ import annotations

from typing import NamedTuple, Sequence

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
    may_read_data: bool = False  # a real job's dataset may share a file's position or a connection with the job
    export_snapshot: bool = False
    gpu_uuids: Sequence[str] = ()  # by the machine's index


def install(options: Options) -> None:
    install_parts(__name__, _PARTS, options)
