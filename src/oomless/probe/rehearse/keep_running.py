"""Lets other parts of the probe keep a loop going on real batches, and tells them when one is cut."""

from __future__ import annotations

import weakref
from enum import IntEnum
from typing import TYPE_CHECKING, Callable, Mapping, Optional

from ..guard import guarded
from ..hooks.signals import Signal

if TYPE_CHECKING:
    from ..events.loops import LoopCut
    from ..hooks.epochs import LoaderEpoch, LoaderInfo

LIKELY_ITERATIONS = 100_000  # of a loop whose end is unknown, to judge what is worth running for


class Need(IntEnum):
    """How much more real iterations are needed."""

    NONE = 0
    STEPS = 1  # more iterations would tell more, but batches that are served again will do
    WANTED = 2  # they would tell more, so they get some of the planned time
    REQUIRED = 3  # the verdict rests on a count of them, so only the end of the planned time stops them


# The batches of each loader that a cut left out, and under None the backward passes that no loader feeds.
LeftOut = Mapping[Optional["LoaderInfo"], int]
loop_cut: Signal[Callable[[LoopCut, LeftOut], object]] = Signal()
# A list is given a length. This has its name, the bytes that its last item takes on the host, and that length.
list_padded: Signal[Callable[[str, int, int], object]] = Signal()
# The batches that the whole job will take from each loader, where its loop has told.
planned_batches: weakref.WeakKeyDictionary[LoaderInfo, float] = weakref.WeakKeyDictionary()
_askers: list[Callable[[LoaderEpoch | None], Need]] = []


def add(asker: Callable[[LoaderEpoch | None], Need]) -> None:
    """Let a part of the probe ask for more real iterations.

    `asker` is given the epoch that feeds the loop, if any. It may be called several times an iteration.
    """
    _askers.append(guarded(asker))


def need_of(epoch: LoaderEpoch | None) -> Need:
    return max((asker(epoch) or Need.NONE for asker in _askers), default=Need.NONE)
