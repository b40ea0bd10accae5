"""Lets ranks compare what they know of a loader. Nobody waits: the last to tell hears all the others."""

from __future__ import annotations

import fcntl
import json
import os
import zlib
from typing import Any

import torch

from ... import channel
from ...events.ranks import LIVE_RANKS


def world_size() -> int:
    distributed = torch.distributed
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def some_are_absent() -> bool:
    return 0 < int(os.environ.get(LIVE_RANKS, 0)) < world_size()


def exchange(topic: object, value: Any) -> list[Any]:
    """Tell this rank's value, and return the latest that each other rank has told on the topic."""
    if world_size() == 1:
        return []
    folder, me = os.path.join(channel.folder, "loaders"), str(torch.distributed.get_rank())
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, f"{zlib.crc32(repr(topic).encode()):08x}"), "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        told = {**json.loads(file.read() or "{}"), me: value}
        file.truncate(0)
        file.write(json.dumps(told))
    return [each for rank, each in told.items() if rank != me]
