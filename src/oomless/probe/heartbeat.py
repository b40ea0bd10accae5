"""A small file in memory through which the launcher sees how far a process is, and where its threads are.

It begins with counters, and stacks are appended on a signal, which needs no ptrace.
The launcher opens it through /proc. It never touches a disk, and vanishes with its process.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # every Python loads this file, and `signal` is slow to import
import atexit
import contextlib
import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

NAME = "oomless-pulse-"
# Real-time signals, since jobs and schedulers have uses for all the others. Reading a stack while its thread changes it
# can crash the process (python/cpython#116008), so no thread's stack is read by another without the GIL.
ALL_THREADS_SIGNAL: int = getattr(_signal, "SIGRTMIN", 34) + 11  # answered once the main thread runs Python
OWN_THREAD_SIGNAL = ALL_THREADS_SIGNAL + 1  # answered at once, by a thread that is in native code
END_OF_DUMP = b"end of dump\n"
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
    VARIABLES,  # a digest of the main thread's variables at the latest dump
    EXITING,  # Python is about to take its signal handlers away
) = range(13)

ACTIVITIES = ("", "starting workers", "waiting for a batch", "loading", "collective")
NOTHING, STARTING_WORKERS, WAITING_FOR_BATCH, LOADING, IN_COLLECTIVE = range(len(ACTIVITIES))
POINT_TO_POINT = ("send", "recv", "send_object_list", "recv_object_list", "batch_isend_irecv")
COLLECTIVE_NAMES = (
    "all_reduce", "all_gather", "all_gather_into_tensor", "all_gather_single", "all_gather_object", "all_to_all",
    "all_to_all_single", "barrier", "monitored_barrier", "broadcast", "broadcast_object_list", "gather",
    "gather_object", "reduce", "reduce_scatter", "reduce_scatter_tensor", "reduce_scatter_single", "scatter",
    "scatter_object_list", *POINT_TO_POINT,
)  # fmt: skip

_LIBRARIES = (os.path.dirname(os.__file__), os.path.dirname(__file__), "<frozen")
_FUNCTION = 1  # CO_OPTIMIZED

descriptor = -1
_inode = 0


def install() -> None:
    os.register_at_fork(after_in_child=_renew)
    _signal.signal(ALL_THREADS_SIGNAL, _dump)
    atexit.register(_store, EXITING, 1)
    _renew()


def is_open() -> bool:
    """Whether the heartbeat's descriptor is still ours. A job may close our descriptor and reuse its number."""
    try:
        return os.fstat(descriptor).st_ino == _inode
    except OSError:
        return False


def _store(counter: int, value: int) -> None:
    with contextlib.suppress(OSError):
        if is_open():
            os.pwrite(descriptor, value.to_bytes(8, sys.byteorder, signed=True), 8 * counter)


def _dump(_number: int, frame: FrameType | None) -> None:
    with contextlib.suppress(OSError):
        if is_open():
            faulthandler.dump_traceback(descriptor, all_threads=True)
            _note_variables(frame)
            os.write(descriptor, END_OF_DUMP)


def _note_variables(frame: FrameType | None) -> None:
    """Write a digest of the variables on the stack.

    A loop that advances and one long call both stay on one line, but only the loop changes its variables.
    """
    with contextlib.suppress(Exception):
        digest = 0
        while frame is not None:
            file = frame.f_code.co_filename
            if not file.startswith(_LIBRARIES) and "/torch/" not in file:
                variables = frame.f_locals
                digest = hash((digest, *(each if type(each) is int else id(each) for each in variables.values())))
                # Before Python 3.13 this is a copy, which would keep the job's tensors alive.
                is_copy = type(variables) is dict and frame.f_code.co_flags & _FUNCTION
                if is_copy and not (sys.gettrace() or sys.getprofile()) and sys.getrefcount(variables) <= 3:
                    variables.clear()
            frame = frame.f_back
        _store(VARIABLES, digest)


def _renew() -> None:
    global descriptor, _inode
    if is_open():
        faulthandler.unregister(OWN_THREAD_SIGNAL)
        os.close(descriptor)
    descriptor = -1
    with contextlib.suppress(OSError, RuntimeError):
        created = _create(f"{NAME}{os.getpid()}")
        if os.write(created, bytes(COUNTER_BYTES)) == COUNTER_BYTES and created > 2:
            descriptor, _inode = created, os.fstat(created).st_ino
            faulthandler.register(OWN_THREAD_SIGNAL, descriptor, all_threads=False)
        else:
            os.close(created)


def _create(name: str) -> int:
    with contextlib.suppress(OSError, AttributeError):  # a Python built for an old C library lacks it
        return os.memfd_create(name)
    path = os.path.join(os.environ.get("TMPDIR", "/tmp"), name)
    created = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return created
