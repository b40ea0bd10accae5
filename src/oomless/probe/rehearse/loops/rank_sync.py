"""Makes all ranks shorten a loop alike, or their collectives would no longer match.

Nobody waits. The first rank to reach an iteration decides for all, and may cut only if the others were ready to
when they last looked.
"""

from __future__ import annotations

import fcntl
import json
import math
import os
import zlib
from typing import Callable, cast

import torch

from ... import channel
from .codec import decision_from_json, decision_to_json
from .policy import Continue, Decision, JumpTo, Stop


def decide_for_all_ranks(
    key: str, iteration: int, remaining: float, propose: Callable[[float], Decision]
) -> tuple[Decision, JumpTo | Stop | None]:
    """Return this rank's proposal, and the cut that all make here, if any.

    `propose` is given the least that any rank has left of the loop.
    """
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1):
        own = propose(remaining)
        return own, None if isinstance(own, Continue) else own
    folder = os.path.join(channel.folder, "agreements")
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, f"{zlib.crc32(key.encode()):08x}"), "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        state = json.loads(file.read() or '{"reached": 0, "decisions": {}, "ranks": {}}')
        ranks, me = state["ranks"], str(distributed.get_rank())
        others = [each for rank, each in ranks.items() if rank != me]
        own = propose(min([remaining, *(each["end"] - iteration for each in others)]))
        is_ready = not isinstance(own, Continue)
        if iteration > state["reached"]:
            state["reached"] = iteration
            if is_ready and all(each["ready"] for each in others):
                state["decisions"][str(iteration)] = decision_to_json(own)
        text = state["decisions"].get(str(iteration))
        agreed = cast("JumpTo | Stop", decision_from_json(text)) if text else None
        skips = agreed is not None and not getattr(agreed, "triggers", ()) and agreed.iterations < math.inf
        ranks[me] = {"ready": is_ready, "end": iteration + remaining - (agreed.iterations if agreed and skips else 0)}
        file.truncate(0)
        file.write(json.dumps(state))
    return own, agreed
