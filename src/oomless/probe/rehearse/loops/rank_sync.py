"""Makes all ranks shorten a loop alike, or their collectives would no longer match.

Nobody waits. Each rank says up to which iteration it could jump. The first to reach an iteration decides for all, by
what the others said when they last looked.
"""

from __future__ import annotations

import fcntl
import json
import math
import os
import zlib
from typing import Any, Callable

import torch

from ... import channel
from .. import budget
from .model import LoopExecution
from .policy import Continue, Decision, JumpTo, Reason, Stop

_ALONE_AFTER = 64  # iterations of training, after which ranks that have not come are taken not to run the loop


def decide_for_all_ranks(
    key: str, run: LoopExecution, propose: Callable[[], Decision]
) -> tuple[Decision, JumpTo | Stop | None]:
    """Return this rank's proposal, and the cut that all make here, if any."""
    distributed, own = torch.distributed, propose()
    if not (distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1):
        return own, None if isinstance(own, Continue) else own
    folder = os.path.join(channel.folder, "agreements")
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, f"{zlib.crc32(key.encode()):08x}"), "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        state = json.loads(file.read() or '{"reached": 0, "decisions": {}, "ranks": {}}')
        now = run.ran + run.skipped
        free = 0 if isinstance(own, Continue) else own.iterations if isinstance(own, JumpTo) else math.inf
        state["ranks"][str(distributed.get_rank())] = now + free
        if run.ran > state["reached"]:
            state["reached"] = run.ran
            live = min(
                budget.settings.live_ranks or math.inf,
                int(os.environ.get("LOCAL_WORLD_SIZE", 0)) or distributed.get_world_size(),
            )
            is_whole = len(state["ranks"]) >= live or run.ran > (_ALONE_AFTER if run.loop.trains else 2)
            if is_whole and not isinstance(own, Continue) and min(state["ranks"].values()) > now:
                state["decisions"][str(run.ran)] = [min(state["ranks"].values()) - now, own.reason.name]
        agreed = state["decisions"].get(str(run.ran))
        file.truncate(0)
        file.write(json.dumps(state))
    return own, agreed and _cut(agreed[0], agreed[1], getattr(own, "settled", True))


def _cut(iterations: Any, reason: str, settled: bool) -> JumpTo | Stop:
    return (
        Stop(Reason[reason], settled)
        if math.isinf(iterations)
        else JumpTo(Reason.NOTHING_NEW, int(iterations), settled)
    )
