"""Lets the machines of one job share a record's folder, and clears what earlier jobs left in it.

Each machine keeps a small file fresh in its own channel. The others read there whether it lives and advances.
"""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
import os
import re
import shutil
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..probe.channel import ChannelFile
from ..record import layout
from ..record.folder import clear_record

_FILE_NAME = "heartbeat.json"
_FILE_BYTES = 512
_SILENCE = 90.0  # seconds after which another machine counts as dead; NFS may show a file a minute late
_LATE_START = 300.0  # seconds by which one machine may start after another has already failed
_NODE_OPTION = re.compile(r"--(?:node|machine)[-_]rank[= ](\d+)")
_NODE_VARIABLES = ("NODE_RANK", "RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
_SEVERAL = re.compile(r"--(?:nnodes|num[-_]machines|num[-_]nodes)[= ](?!1(?: |$))")
_SIZE_VARIABLES = ("WORLD_SIZE", "SLURM_NTASKS", "SLURM_NNODES", "OMPI_COMM_WORLD_SIZE")
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "PBS_JOBID", "LSB_JOBID")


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

    @property
    def alive(self) -> bool:
        is_gone = self.host == socket.gethostname() and not _is_running(self.pid)
        return not self.ended and not is_gone and time.time() - self.time < _SILENCE


class Node:
    """This machine's part in the record."""

    def __init__(self, record: Path, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._record, now = record, time.time()
        self._file: ChannelFile | None = None
        self.status = NodeStatus(socket.gethostname(), os.getpid(), *_identify(command, environment), now, now)

    def clear_earlier_jobs(self) -> None:
        found = self._statuses()
        living = [each for each in found.values() if each and each.alive]
        forerunners = [each for each in found.values() if each and each.place == self.status.place]
        earlier = [
            folder
            for folder, each in found.items()
            if each is None or not self._belongs(each, living, [one for one in forerunners if not one.alive])
        ]
        if len(earlier) == len(found):
            clear_record(self._record)
        for folder in earlier:
            shutil.rmtree(folder, ignore_errors=True)

    def join(self, channel: Path) -> None:
        self._file = ChannelFile(str(channel / _FILE_NAME))
        self.beat()

    def beat(self) -> None:
        self.status.time = time.time()
        if self._file:
            self._file.write(json.dumps(dataclasses.asdict(self.status)).encode().ljust(_FILE_BYTES))

    def poll(self, processes: object, events: object) -> None:
        self.beat()

    def leave(self) -> None:
        self.status.ended = True
        self.beat()

    def others(self) -> list[NodeStatus]:
        """The other machines that are still at work."""
        own = (self.status.host, self.status.pid)
        return [each for each in self._statuses().values() if each and (each.host, each.pid) != own and each.alive]

    def _belongs(self, other: NodeStatus, living: list[NodeStatus], forerunners: list[NodeStatus]) -> bool:
        if other.alive or any(other.time >= each.started for each in living):
            return True
        if other.job is None or other.job != self.status.job or forerunners:
            return False
        return bool(other.job) or self.status.started - other.time < _LATE_START

    def _statuses(self) -> dict[Path, NodeStatus | None]:
        return {folder: _read(folder / _FILE_NAME) for folder in self._record.glob(f"{layout.NODES}/*")}


@contextlib.contextmanager
def taking_turns(record: Path) -> Iterator[None]:
    """Keep other machines out of the record, where the file system has locks."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            fcntl.flock(stack.enter_context((record / layout.LOCK).open("ab")), fcntl.LOCK_EX)
        yield


def _identify(command: Sequence[str], environment: Mapping[str, str]) -> tuple[str, str | None]:
    line = " ".join(command)
    ranks = [*_NODE_OPTION.findall(line), *filter(None, map(environment.get, _NODE_VARIABLES))]
    several = _SEVERAL.search(line) or any(environment.get(name, "1") != "1" for name in _SIZE_VARIABLES)
    job = ".".join(filter(None, map(environment.get, _JOB_VARIABLES)))
    return ranks[0] if ranks else socket.gethostname(), job if several else None


def _read(path: Path) -> NodeStatus | None:
    try:
        status = NodeStatus(**json.loads(path.read_bytes()))
        status.pid, status.time, status.started = int(status.pid), +status.time, +status.started
    except (OSError, ValueError, TypeError):
        return None
    return status


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except (psutil.Error, ValueError):
        return False
