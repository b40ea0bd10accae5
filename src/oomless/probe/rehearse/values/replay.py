"""Remembers what a loop's iterations read from the GPU, and answers from that instead of computing."""

from __future__ import annotations

import threading
from collections import Counter
from typing import Any, Hashable, NamedTuple

import torch

from ...compat.dispatcher import address_of, has_compiled
from . import dispatch
from .dispatch import state
from .shadow import table

_LOOPS = 32
_READS = 8192
_BYTES = 64 << 20


class Read(NamedTuple):
    values: Any  # on the host
    synthetic: bool
    lineage: int  # it grows from iteration to iteration in a counter that is kept on the GPU
    origin: int = 0
    is_steered: bool = True  # as the policy wants it


class ReplayedLoop:
    def __init__(self) -> None:
        self.reads: dict[Hashable, Read] = {}
        self.size = 0
        self.repeats = True  # no computed value has been seen to change from iteration to iteration
        self.unconfirmed = (
            True  # the last computed iteration read a computed value for the first time, or there was none
        )
        self.written: set[int] = set()  # the storages that it changed in place


class ReplayIteration:
    def __init__(self, loop: ReplayedLoop, recalls: bool) -> None:
        self.loop = loop
        self.recalls = recalls  # it began as a replay
        self.counts: Counter[Hashable] = Counter()


_loops: dict[Hashable, ReplayedLoop] = {}
_iteration: ReplayIteration | None = None
_lock = threading.Lock()


def begin_iteration(key: Hashable, replay: bool) -> None:
    """An iteration of the loop named `key` starts. With `replay`, skip its arithmetic if that is safe."""
    global _iteration
    if state.exact or not state.started:
        return
    if key not in _loops and len(_loops) >= _LOOPS:
        del _loops[next(iter(_loops))]
    loop = _loops.get(key) or _loops.setdefault(key, ReplayedLoop())
    # Another loop has run meanwhile, so a validation pass should see the lower losses of a later epoch.
    replay = replay and _iteration is not None and _iteration.loop is loop
    state.replaying = replay and loop.repeats and not loop.unconfirmed and not has_compiled()
    if state.replaying:
        for shadow in filter(None, map(table.shadows.get, loop.written)):
            shadow.synthetic = True  # the replay will change it unseen
    loop.written.clear()
    loop.unconfirmed = False
    _iteration = ReplayIteration(loop, recalls=state.replaying)
    dispatch.refresh()


def resume() -> None:
    """Compute again from here on."""
    state.replaying = False
    dispatch.refresh()


def rule_out() -> None:
    """Compute every iteration of the running loop, since what it reads will change."""
    if _iteration is not None:
        _iteration.loop.repeats = False


def note_writes(tensors: list[Any]) -> None:
    if _iteration is not None and len(_iteration.loop.written) < _READS:
        _iteration.loop.written.update(filter(table.shadows.get, map(address_of, tensors)))


def name_read(place: Hashable) -> Hashable | None:
    """Tell this read from the others that the iteration makes at the same place."""
    iteration = _iteration
    if iteration is None:
        return None
    with _lock:
        if len(iteration.counts) > _READS:  # the loop has ended, and the script has gone on
            iteration.counts.clear()
        iteration.counts[place] += 1
        return place, iteration.counts[place]


def recall(name: Hashable, synthetic: bool) -> Read | None:
    """What an earlier iteration read here, if that is better than what is known now.

    That holds to the end of an iteration that stopped replaying, whose backward must find its forward's shapes.
    """
    if _iteration is None or not _iteration.recalls or not (state.replaying or synthetic):
        return None
    return _iteration.loop.reads.get(name)


def remember(name: Hashable, read: Read, steers: bool) -> None:
    """Keep values for replay. With `steers` the script sees them, so computed ones that change rule replay out."""
    if _iteration is None:
        return
    loop = _iteration.loop
    before = loop.reads.get(name)
    if not loop.repeats:
        return
    if steers and not read.synthetic:
        if before is None or before.synthetic:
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
