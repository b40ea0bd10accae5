"""A small file in memory through which the launcher sees how far a process is, and where its threads are.

It begins with counters. On SIGURG, faulthandler appends every thread's stack, which needs neither ptrace nor the GIL.
The launcher opens it through /proc. It never touches a disk, and vanishes with its process.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
from _signal import SIGURG  # type: ignore[import-not-found]  # every Python loads this file, and `signal` is slow

NAME = "oomless-pulse-"
DUMP_SIGNAL: int = SIGURG  # ignored by default, so it harms no process that lacks the handler
COUNTER_BYTES = 4096

# Each counter is 64 bits. Those marked +1 hold zero for "none".
(
    BEATS,  # rises with each sign of progress
    RANK,  # +1
    WORKER,  # +1
    DOING,  # an index into ACTIVITIES
    BATCHES,
    BACKWARDS,
    COLLECTIVES,
    COLLECTIVE,  # the latest: an index into COLLECTIVE_NAMES, +1
    ELEMENTS,  # of its tensor, +1
    SAMPLE,  # the index being loaded, +1
    BATCH_START,  # the first index of the batch being loaded, +1
) = range(11)

ACTIVITIES = ("", "starting workers", "waiting for a batch", "loading", "collective")
NOTHING, STARTING_WORKERS, WAITING_FOR_BATCH, LOADING, IN_COLLECTIVE = range(len(ACTIVITIES))
POINT_TO_POINT = ("send", "recv", "send_object_list", "recv_object_list", "batch_isend_irecv")
COLLECTIVE_NAMES = (
    "all_reduce", "all_gather", "all_gather_into_tensor", "all_gather_single", "all_gather_object", "all_to_all",
    "all_to_all_single", "barrier", "monitored_barrier", "broadcast", "broadcast_object_list", "gather",
    "gather_object", "reduce", "reduce_scatter", "reduce_scatter_tensor", "reduce_scatter_single", "scatter",
    "scatter_object_list", *POINT_TO_POINT,
)  # fmt: skip

descriptor = -1
_inode = 0


def install() -> None:
    os.register_at_fork(after_in_child=_renew)
    _renew()


def is_open() -> bool:
    """A job may close our descriptor and reuse its number."""
    try:
        return os.fstat(descriptor).st_ino == _inode
    except OSError:
        return False


def _renew() -> None:
    global descriptor, _inode
    if is_open():
        faulthandler.unregister(DUMP_SIGNAL)
        os.close(descriptor)
    descriptor = -1
    with contextlib.suppress(OSError, RuntimeError):
        created = _create(f"{NAME}{os.getpid()}")
        if os.write(created, bytes(COUNTER_BYTES)) == COUNTER_BYTES and created > 2:
            descriptor, _inode = created, os.fstat(created).st_ino
            faulthandler.register(DUMP_SIGNAL, descriptor, all_threads=True)
        else:
            os.close(created)


def _create(name: str) -> int:
    with contextlib.suppress(OSError, AttributeError):  # a Python built for an old C library lacks it
        return os.memfd_create(name)
    path = os.path.join(os.environ.get("TMPDIR", "/tmp"), name)
    created = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return created
