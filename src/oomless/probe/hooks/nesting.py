"""Tells the outermost of nested calls in a thread."""

from __future__ import annotations

import threading


class Nesting(threading.local):
    """A context that gives True on entry unless this thread is already inside it."""

    depth = 0

    def __enter__(self) -> bool:
        self.depth += 1
        return self.depth == 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
