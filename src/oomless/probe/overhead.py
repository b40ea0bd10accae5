"""The heap and the time that the probe itself takes in a process, so that neither is charged to the job."""

from __future__ import annotations

import contextlib
import sys
from typing import Callable, Iterator, NamedTuple

BLOCK_BYTES = 56  # of an average small object


class Held(NamedTuple):
    heap: int
    mapped: int  # by mappings of the probe's own, which malloc does not know of


holders: list[Callable[[], Held]] = []  # each tells the bytes that one part holds now
left_bytes = 0  # that finished work has left on the heap
seconds = 0.0  # of long work, such as searching a dataset


def held() -> Held:
    parts = [holder() for holder in holders]
    return Held(left_bytes + sum(each.heap for each in parts), sum(each.mapped for each in parts))


@contextlib.contextmanager
def keeping_objects() -> Iterator[None]:
    """Book the small objects that the block leaves behind, such as a syntax tree."""
    global left_bytes
    before = sys.getallocatedblocks()
    try:
        yield
    finally:
        left_bytes += (sys.getallocatedblocks() - before) * BLOCK_BYTES
