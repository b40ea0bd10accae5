"""Follows a rank's collectives, and records how the ranks that this process started have ended."""

from __future__ import annotations

import os
from typing import Any

import torch

from .. import heartbeat
from ..channel import emit
from ..compat.stdlib import is_unpickling
from ..events.process import RankJoined
from ..events.ranks import ChildEnded, RankAssigned, RankFinished
from ..hooks import signals
from . import Options
from .heartbeat_writer import count, counters

_MOST_FAILED_CHILDREN = 500
_failed_children = 0


def install(options: Options) -> None:
    rank = os.environ.get("RANK", "")
    # Some schedulers set RANK for the launcher too, where it counts machines.
    if rank.isdecimal() and "LOCAL_RANK" in os.environ and not is_unpickling():
        counters[heartbeat.RANK] = int(rank) + 1
        emit(RankAssigned(int(rank)))
    signals.group_joined.connect(_on_join)
    signals.collective_starting.connect(_on_collective)
    signals.collective_done.connect(lambda: counters.__setitem__(heartbeat.DOING, heartbeat.NOTHING))
    signals.child_failed.connect(_on_child_failed)
    signals.exiting.connect(_on_exit)


def _on_join() -> None:
    rank, local = torch.distributed.get_rank(), os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", ""))
    counters[heartbeat.RANK] = rank + 1
    world_size, backend = torch.distributed.get_world_size(), str(torch.distributed.get_backend())
    emit(RankJoined(rank, world_size, int(local) if local.isdigit() else None, backend))


def _on_collective(name: str, operand: Any) -> None:
    count(heartbeat.COLLECTIVES)
    counters[heartbeat.COLLECTIVE] = heartbeat.COLLECTIVE_NAMES.index(name) + 1
    counters[heartbeat.ELEMENTS] = operand.numel() + 1 if type(operand) is torch.Tensor else 0
    counters[heartbeat.DOING] = heartbeat.IN_COLLECTIVE


def _on_child_failed(pid: int, status: int) -> None:
    global _failed_children
    _failed_children += 1
    if _failed_children <= _MOST_FAILED_CHILDREN:
        emit(ChildEnded(pid, status))


def _on_exit() -> None:
    if counters[heartbeat.RANK]:
        emit(RankFinished())
