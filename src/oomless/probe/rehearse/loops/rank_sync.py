"""Makes all ranks shorten a loop alike, or their collectives would no longer match.

Each rank says up to which iteration it could jump. One that wants to waits a moment for the others, and then decides
for all, by what they said when they last looked.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import math
import os
import time
import zlib
from typing import Any, Callable, Iterator

import torch

from ... import channel
from .. import budget
from .model import LoopExecution
from .policy import Continue, Decision, JumpTo, Reason, Stop

_ALONE_AFTER = 64  # iterations of training, after which ranks that have not come are taken not to run the loop
_WAIT, _POLL = 1.0, 0.002  # seconds
_MOST_MISSES = 3  # waits in vain at one loop


def decide_for_all_ranks(
    key: str, run: LoopExecution, propose: Callable[[], Decision]
) -> tuple[Decision, JumpTo | Stop | None]:
    """Return this rank's proposal, and the cut that all make here, if any."""
    distributed, own = torch.distributed, propose()
    if not (distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1):
        return own, None if isinstance(own, Continue) else own
    live = min(
        budget.settings.live_ranks or math.inf,
        int(os.environ.get("LOCAL_WORLD_SIZE", 0)) or distributed.get_world_size(),
    )
    now = run.ran + run.skipped
    free = 0 if isinstance(own, Continue) else own.iterations if isinstance(own, JumpTo) else math.inf
    deadline = time.monotonic() + (_WAIT if free and run.loop.waits_in_vain < _MOST_MISSES else 0)
    while True:
        with _agreement(key) as state:
            state["ranks"][str(distributed.get_rank())] = [run.ran, now + free]
            have_come = sum(ran >= run.ran for ran, _ in state["ranks"].values()) >= live
            if run.ran > state["reached"] and (have_come or time.monotonic() >= deadline):
                state["reached"] = run.ran
                run.loop.waits_in_vain += bool(free) and not have_come
                is_whole = len(state["ranks"]) >= live or run.ran > (_ALONE_AFTER if run.loop.trains else 2)
                until = min(until for _, until in state["ranks"].values())
                if is_whole and until > now:
                    state["decisions"][str(run.ran)] = [until - now, own.reason.name]
            if run.ran <= state["reached"]:
                agreed = state["decisions"].get(str(run.ran))
                return own, agreed and _cut(agreed[0], agreed[1], getattr(own, "settled", True))
        time.sleep(_POLL)


@contextlib.contextmanager
def _agreement(key: str) -> Iterator[dict[str, Any]]:
    folder = os.path.join(channel.folder, "agreements")
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, f"{zlib.crc32(key.encode()):08x}"), "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        state = json.loads(file.read() or '{"reached": 0, "decisions": {}, "ranks": {}}')
        yield state
        file.truncate(0)
        file.write(json.dumps(state))


def _cut(iterations: Any, reason: str, settled: bool) -> JumpTo | Stop:
    return (
        Stop(Reason[reason], settled)
        if math.isinf(iterations)
        else JumpTo(Reason.NOTHING_NEW, int(iterations), settled)
    )
