"""How far each of a loader's workers has come, which it writes to a file for the process that it serves."""

from __future__ import annotations

import contextlib
import os
import time
from typing import NamedTuple

from .. import channel
from ..events.host import WORKER_STATUS

MOST_BATCHES = 64  # that are reported
_ALL_BATCHES = 10**9


class WorkerStatus(NamedTuple):
    batches: int = -1  # that it has made; -1 until it is at work
    undecided: bool = True  # more would tell more
    seconds: float = 0.0  # of CPU time, for each


_files: dict[int, tuple[channel.ChannelFile, float]] = {}  # by pid, with the CPU time before its first batch


def _path(pid: int) -> str:
    return os.path.join(channel.folder, WORKER_STATUS.format(pid=pid))


def write(batches: int | None, undecided: bool) -> None:
    """`batches` is None at the end of a stream."""
    if (batches or 0) > MOST_BATCHES:
        return
    pid, now = os.getpid(), time.process_time()
    file, start = _files.get(pid) or _files.setdefault(pid, (channel.ChannelFile(_path(pid)), now))
    count = _ALL_BATCHES if batches is None else batches
    file.write(b"%10d %d %12.6f" % (count, undecided, (now - start) / max(count, 1)))


def status_of(pid: int) -> WorkerStatus:
    with contextlib.suppress(OSError, ValueError), open(_path(pid), "rb") as file:
        batches, undecided, seconds = file.read().split()
        return WorkerStatus(int(batches), bool(int(undecided)), float(seconds))
    return WorkerStatus()
