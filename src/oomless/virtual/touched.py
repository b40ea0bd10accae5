"""The CPU RAM that device memory takes once small data has been written to it."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path
from typing import NamedTuple

# Listing the mappings of a PyTorch process takes tens of milliseconds, so a reading serves while little has changed.
_MAX_AGE_SECONDS = 3.0
_MAX_DRIFT_PAGES = 1024


class _Reading(NamedTuple):
    time: float
    resident_pages: int
    touched_bytes: int


class TouchedPages:
    def __init__(self, folder: Path) -> None:
        self._shared_file = re.compile(re.escape(os.fsencode(folder / "ipc-")))
        self._readings: dict[int, _Reading] = {}

    def bytes_of(self, pid: int) -> int:
        now, last = time.monotonic(), self._readings.get(pid)
        try:
            resident = int(Path(f"/proc/{pid}/statm").read_bytes().split()[1])
            if not last or now - last.time > _MAX_AGE_SECONDS or abs(resident - last.resident_pages) > _MAX_DRIFT_PAGES:
                last = _Reading(now, resident, self._device_pss(Path(f"/proc/{pid}/smaps").read_bytes()))
        except OSError:
            return 0  # the process has gone
        self._readings[pid] = last
        return last.touched_bytes

    def _device_pss(self, mappings: bytes) -> int:
        """Sum the PSS of device pages.

        Private device memory is the kind that is wiped on fork. Shared device memory is a file in the folder.
        """
        private = [mappings.rfind(b"\nPss:", 0, mark.start()) for mark in re.finditer(rb" wf ", mappings)]
        shared = [mappings.find(b"\nPss:", mark.end()) for mark in self._shared_file.finditer(mappings)]
        return 1024 * sum(int(mappings[start : start + 40].split()[1]) for start in private + shared if start >= 0)
