"""Fast-forward: remembers what a loop's turns read from the card, and answers from that instead of computing."""

from __future__ import annotations

import threading
from collections import Counter
from typing import Any, Hashable, NamedTuple

import torch

from . import switch
from .cells import address_of, table
from .switch import state

_LOOPS = 32
_READS = 8192
_BYTES = 64 << 20


class Read(NamedTuple):
    values: Any  # on the host
    invented: bool
    lineage: int  # it grows from turn to turn in a counter that is kept on the card


class Loop:
    def __init__(self) -> None:
        self.reads: dict[Hashable, Read] = {}
        self.size = 0
        self.repeats = True  # no true value has been seen to change from turn to turn
        self.unconfirmed = True  # the last computed turn read a true value for the first time, or there was none
        self.written: set[int] = set()  # the storages that it changed in place


class Turn:
    def __init__(self, loop: Loop, recalls: bool) -> None:
        self.loop = loop
        self.recalls = recalls  # it began as a replay
        self.counts: Counter[Hashable] = Counter()


_loops: dict[Hashable, Loop] = {}
_turn: Turn | None = None
_lock = threading.Lock()


def begin_turn(key: Hashable, replay: bool) -> None:
    """An iteration of the loop named `key` starts. With `replay`, skip its arithmetic if that is safe."""
    global _turn
    if state.exact or not state.started:
        return
    if key not in _loops and len(_loops) >= _LOOPS:
        del _loops[next(iter(_loops))]
    loop = _loops.get(key) or _loops.setdefault(key, Loop())
    # Another loop has run meanwhile, so a validation pass should see the lower losses of a later epoch.
    replay = replay and _turn is not None and _turn.loop is loop
    state.replaying = replay and loop.repeats and not loop.unconfirmed and not switch.compiles()
    if state.replaying:
        for cell in filter(None, map(table.cells.get, loop.written)):
            cell.invented = True  # the replay will change it unseen
    loop.written.clear()
    loop.unconfirmed = False
    _turn = Turn(loop, recalls=state.replaying)
    switch.refresh()


def resume() -> None:
    """Compute again from here on."""
    state.replaying = False
    switch.refresh()


def note_writes(tensors: list[Any]) -> None:
    if _turn is not None and len(_turn.loop.written) < _READS:
        _turn.loop.written.update(filter(table.cells.get, map(address_of, tensors)))


def name_read(place: Hashable) -> Hashable | None:
    """Tell this read from the others that the turn makes at the same place."""
    turn = _turn
    if turn is None:
        return None
    with _lock:
        if len(turn.counts) > _READS:  # the loop has ended, and the script has gone on
            turn.counts.clear()
        turn.counts[place] += 1
        return place, turn.counts[place]


def recall(name: Hashable, invented: bool) -> Any:
    """What an earlier turn read here, if that is better than what is known now.

    That holds to the end of a turn that stopped replaying, whose backward pass must find its forward pass's shapes.
    """
    if _turn is None or not _turn.recalls or not (state.replaying or invented):
        return None
    read = _turn.loop.reads.get(name)
    return None if read is None else read.values


def remember(name: Hashable, read: Read, steers: bool) -> None:
    """`steers`: the program sees these values, so replay is wrong if they are true and change from turn to turn."""
    if _turn is None:
        return
    loop = _turn.loop
    before = loop.reads.get(name)
    if not loop.repeats:
        return
    if steers and not read.invented:
        if before is None or before.invented:
            loop.unconfirmed = True
        elif before.lineage != read.lineage or not torch.equal(before.values, read.values):
            loop.repeats = False
    expanded = read.values.numel() > 1 and not any(read.values.stride())
    if before is None and not expanded:
        loop.size += read.values.numel() * read.values.element_size()
    if loop.size > _BYTES or len(loop.reads) > _READS:
        loop.repeats = False
    if loop.repeats:
        loop.reads[name] = read if expanded else read._replace(values=read.values.clone())
    else:
        loop.reads.clear()
