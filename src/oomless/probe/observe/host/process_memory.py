"""Reads what this process holds."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
import time
from typing import Iterator

from ... import overhead

_SHM_MAPPING = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) [^/\n]*/dev/shm/", re.MULTILINE)


class _MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped f g in_use i j".split()]  # noqa: SIM905


_malloc_info = getattr(ctypes.PyDLL(None), "mallinfo2", None)
if _malloc_info is not None:
    _malloc_info.restype = _MallocInfo


def heap_bytes() -> int:
    """The job's heap in use. Resident memory shows it late and noisily, and not at all if it is never written."""
    ours = overhead.held()  # first, since a part may tidy up
    info = _malloc_info() if _malloc_info and "jemalloc" not in os.environ.get("LD_PRELOAD", "") else None
    if info is None:
        return resident_bytes() - sum(ours)
    return info.mapped + info.in_use + sys.getallocatedblocks() * overhead.BLOCK_BYTES - ours.heap


@contextlib.contextmanager
def as_overhead() -> Iterator[None]:
    """Book the time and the heap that the block takes as the probe's own."""
    start, before = time.monotonic(), heap_bytes()
    try:
        yield
    finally:
        overhead.left_bytes += heap_bytes() - before
        overhead.seconds += time.monotonic() - start


def resident_bytes() -> int:
    return kernel_figure("status", b"RssAnon")


def shm_bytes() -> int:
    return sum(int(end, 16) - int(start, 16) for start, end in _SHM_MAPPING.findall(_read("maps")))


def open_descriptors() -> int:
    with contextlib.suppress(OSError):
        return len(os.listdir("/proc/self/fd"))
    return 0


def kernel_figure(file: str, name: bytes) -> int:
    match = re.search(rb"\n" + name + rb":\s+(\d+) kB", _read(file))
    return int(match[1]) << 10 if match else 0


def _read(file: str) -> bytes:
    with contextlib.suppress(OSError), open(f"/proc/self/{file}", "rb") as opened:
        return opened.read()
    return b""
