"""What a job prints."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_TAIL_BYTES = 6000


@contextlib.contextmanager
def logging_to(path: Path) -> Iterator[int]:
    """A pipe for the job. Given the file itself, a script's `> /dev/stderr` would open it anew and empty it."""
    reading, writing = os.pipe()
    with path.open("ab", buffering=0) as file:

        def copy() -> None:
            while chunk := os.read(reading, 1 << 16):
                with contextlib.suppress(OSError):
                    file.write(chunk)
            os.close(reading)

        copier = threading.Thread(target=copy, daemon=True)
        copier.start()
        try:
            yield writing
        finally:
            os.close(writing)
            copier.join(5)


def output_tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
