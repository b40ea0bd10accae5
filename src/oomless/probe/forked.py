"""Runs dataset code in forked children, where it can neither disturb the job's state nor hang it."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import gc
import os
import pickle
import select
import signal
import stat
import sys
import time
import warnings
from typing import Any, Callable, Sequence

import torch

_MOST_BYTES = 4 << 30  # of one result
_SENDING = 10.0  # seconds beyond the deadline, for a result that is on its way
_SET_NAME = 15
_NAME = b"oomless-search"  # the launcher leaves these out of the job's host memory


def in_children(tasks: Sequence[Callable[[], Any]], seconds: float, cut_off: bool = False) -> list[Any]:
    """Each task's result, or None for one that failed or took too long.

    With `cut_off` they cannot read the job's pipes and sockets, from which the job would then miss what they took.
    """
    started = [_start(task, cut_off) for task in tasks]
    deadline = time.monotonic() + seconds
    return [_collect(pid, pipe, deadline) for pid, pipe in started]


def _start(task: Callable[[], Any], cut_off: bool) -> tuple[int, int]:
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about forking with threads, which the loader does too
        pid = os.fork()
    if pid:
        os.close(writing)
        return pid, reading
    try:
        ctypes.CDLL(None).prctl(_SET_NAME, _NAME)
        gc.freeze()  # a collection would copy every page, and might free a CUDA tensor
        torch.set_num_threads(1)
        _detach_descriptors(cut_off)
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        with open(writing, "wb") as pipe:
            pickle.dump(task(), pipe, protocol=4)
    finally:
        os._exit(0)


def _detach_descriptors(cut_off: bool) -> None:
    """Open anew each file that is being read. A child shares its parent's position in a file, and would move it."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            mode, access = os.fstat(descriptor).st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            if access == os.O_WRONLY:
                continue
            if stat.S_ISREG(mode) and access == os.O_RDONLY:
                position = os.lseek(descriptor, 0, os.SEEK_CUR)
                own = os.open(f"/proc/self/fd/{descriptor}", access)
                os.lseek(own, position, os.SEEK_SET)
            elif cut_off and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
                own = os.open(os.devnull, os.O_WRONLY)  # reading it fails
            else:
                continue
            os.dup2(own, descriptor)
            os.close(own)


def _collect(pid: int, pipe: int, deadline: float) -> Any:
    chunks, received = [], 0
    waiting = select.poll()
    waiting.register(pipe)
    try:
        while waiting.poll(max(deadline - time.monotonic(), 0.05) * 1000) and time.monotonic() < deadline + _SENDING:
            chunks.append(os.read(pipe, 1 << 20))
            received += len(chunks[-1])
            if not chunks[-1] or received > _MOST_BYTES:
                break
    finally:
        os.close(pipe)
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    try:
        return pickle.loads(b"".join(chunks))
    except Exception:
        return None
