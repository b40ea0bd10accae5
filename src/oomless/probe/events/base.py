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


@dataclass
class Event:
    """The name of the class is the `event` field on disk."""

    time: float = field(default=0.0, init=False)  # seconds since the epoch
    pid: int = field(default=0, init=False)  # of the writer


def encode(event: Event) -> bytes:
    event.time, event.pid = round(time.time(), 4), os.getpid()
    line = json.dumps({"event": type(event).__name__, **vars(event)}, default=vars, separators=(",", ":"))
    return line.encode() + b"\n"
