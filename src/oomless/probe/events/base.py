"""What all events share, and how one becomes a line of `events.jsonl`."""

from __future__ import annotations

import json
import os
import time
from dataclasses import dataclass, field

FORMAT = 1
FILE_NAME = "events.jsonl"


@dataclass
class Frame:
    file: str
    line: int
    function: str = ""
    source: str = ""
    user: bool = False  # the user's own code, not a library's


def user_frame(stack: list[Frame]) -> Frame | None:
    """The innermost frame in the user's code or, where there is none, in a library other than torch."""
    outside_torch = (frame for frame in stack if "/torch/" not in frame.file)
    return next((frame for frame in stack if frame.user), None) or next(outside_torch, None)


@dataclass
class Event:
    """The name of the class is the `event` field on disk."""

    time: float = field(default=0.0, init=False)  # seconds since the epoch
    pid: int = field(default=0, init=False)  # of the writer
    node: str = field(default="", init=False)  # not on disk: the reader takes it from the folder's name

    @property
    def process(self) -> tuple[str, int]:
        return self.node, self.pid


def encode(event: Event) -> bytes:
    event.time, event.pid = round(time.time(), 4), os.getpid()
    fields = {name: value for name, value in vars(event).items() if name != "node"}
    line = json.dumps({"event": type(event).__name__, **fields}, default=vars, separators=(",", ":"))
    return line.encode() + b"\n"
