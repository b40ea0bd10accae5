"""Makes all ranks shorten a loop alike, or their collectives would no longer match.

Nobody waits. The first rank to reach an iteration decides for all, and may cut only if the others were ready to
when they last looked.
"""

from __future__ import annotations

import fcntl
import json
import os
import zlib
from typing import Any, Callable

import torch

from ... import channel

Decision = Any  # JSON; None means to go on


def agree(key: str, iteration: int, remaining: float, propose: Callable[[float], Decision]) -> Decision:
    """`propose` is given the least that any rank has left of the loop."""
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1):
        return propose(remaining)
    folder = os.path.join(channel.folder, "agreements")
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, f"{zlib.crc32(key.encode()):08x}"), "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        state = json.loads(file.read() or '{"reached": 0, "decisions": {}, "ranks": {}}')
        ranks, me = state["ranks"], str(distributed.get_rank())
        others = [each for rank, each in ranks.items() if rank != me]
        proposal = propose(min([remaining, *(each["end"] - iteration for each in others)]))
        if iteration > state["reached"]:
            state["reached"] = iteration
            if proposal is not None and all(each["ready"] for each in others):
                state["decisions"][str(iteration)] = proposal
        decision = state["decisions"].get(str(iteration))
        skipped = decision[1] if decision and decision[0] == "skip" and decision[1] < float("inf") else 0
        ranks[me] = {"ready": proposal is not None, "end": iteration + remaining - skipped}
        file.truncate(0)
        file.write(json.dumps(state))
    return decision
