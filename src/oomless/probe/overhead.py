"""The heap and the time that the probe itself takes in a process, so that neither is charged to the job."""

from __future__ import annotations

from typing import Callable

holders: list[Callable[[], int]] = []  # each tells the heap that one part holds now
left_bytes = 0  # that finished work has left on the heap
seconds = 0.0  # of long work, such as searching a dataset


def heap_bytes() -> int:
    return left_bytes + sum(held() for held in holders)
