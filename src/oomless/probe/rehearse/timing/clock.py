"""A clock that stands still while this thread waits for a core, so that a busy machine measures as an idle one."""

from __future__ import annotations

import time


def now() -> float:
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return time.monotonic() - int(file.read().split()[1]) / 1e9
    except OSError:  # the kernel keeps no such figure
        return time.monotonic()
