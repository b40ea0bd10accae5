"""The small file that the launcher of a real job keeps fresh: whether its machine lives, advances and has RAM left."""

from __future__ import annotations

import dataclasses
import json
import socket
import time
from dataclasses import dataclass
from pathlib import Path

FILE_NAME = "heartbeat.json"
SILENCE = 90.0  # seconds after which another machine counts as dead; NFS may show a file a minute late
_FILE_BYTES = 1024


@dataclass
class NodeStatus:
    host: str
    pid: int
    place: str  # in the job: a second start in the same place belongs to a new job
    job: str | None  # the scheduler's name for it, or "" if there is none; None for a job of one machine
    started: float
    time: float
    advances: int = 0
    stalled: bool = False
    ended: bool = False
    allocation: str = ""  # the scheduler's id, whatever the step and however many machines
    available_bytes: int | None = None
    fallen_bytes: int = 0  # since the beat before

    @property
    def alive(self) -> bool:
        is_gone = self.host == socket.gethostname() and not _is_running(self.pid)
        return not self.ended and not is_gone and time.time() - self.time < SILENCE

    def encoded(self) -> bytes:
        """Always of one length, so that it can be overwritten in place."""
        return json.dumps(dataclasses.asdict(self)).encode().ljust(_FILE_BYTES)


def read_status(node: Path) -> NodeStatus | None:
    try:
        status = NodeStatus(**json.loads((node / FILE_NAME).read_bytes()))
        status.pid, status.time, status.started = int(status.pid), +status.time, +status.started
        status.available_bytes, status.fallen_bytes = (
            status.available_bytes and +status.available_bytes,
            +status.fallen_bytes,
        )
    except (OSError, ValueError, TypeError, OverflowError):
        return None
    return status


def _is_running(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError, OverflowError):
        return False
