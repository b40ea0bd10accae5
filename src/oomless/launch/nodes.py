"""Lets the machines of one job share a record's folder, and clears what earlier jobs left in it.

Each machine keeps a small file fresh in its own channel. The others read there whether it lives and advances.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..probe.channel import ChannelFile
from ..probe.events import base
from ..record import layout
from ..record.folder import clear_all_but_nodes
from ..record.status import FILE_NAME, SILENCE, NodeStatus, read_status

_LATE_START = 300.0  # seconds by which one machine may start after another has already failed
_NODE_OPTION = re.compile(r"--(?:node|machine)[-_]rank[= ](\d+)")
_NODE_VARIABLES = ("NODE_RANK", "RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
_SEVERAL = re.compile(r"--(?:nnodes|num[-_]machines|num[-_]nodes)[= ](?!1(?: |$))")
_SIZE_VARIABLES = ("WORLD_SIZE", "SLURM_NTASKS", "SLURM_NNODES", "OMPI_COMM_WORLD_SIZE")
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_JOB_VARIABLES = (*_JOB_IDS, "SLURM_STEP_ID", "SLURM_RESTART_COUNT")


class Node:
    """This machine's part in the record."""

    def __init__(self, record: Path, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._record, now = record, time.time()
        self._file: ChannelFile | None = None
        self.status = NodeStatus(socket.gethostname(), os.getpid(), *_identify(command, environment), now, now)
        self.status.allocation = next(filter(None, map(environment.get, _JOB_IDS)), "")

    def has_rival(self) -> bool:
        """Whether another job is writing to the record: one in the same place, or in another allocation."""
        own = self.status
        return any(each.place == own.place or each.allocation != own.allocation for each in self.others())

    def clear_earlier_jobs(self) -> None:
        found, living = self._statuses(), self.others()
        forerunners = [each for each in found.values() if each and each.place == self.status.place]
        forerunners = [each for each in forerunners if each not in living]
        earlier = [
            folder
            for folder, each in found.items()
            if not (self._belongs(each, living, forerunners) if each else _is_starting(folder))
        ]
        if len(earlier) == len(found):
            clear_all_but_nodes(self._record)
        for folder in earlier:
            if folder.is_symlink():  # a killed rehearsal's
                folder.unlink()
            shutil.rmtree(folder, ignore_errors=True)

    def join(self, channel: Path) -> None:
        """Make this machine's folder and show that it lives. This comes before any event is written there."""
        channel.mkdir(parents=True, exist_ok=True)
        self._file = ChannelFile(str(channel / FILE_NAME))
        self.beat()
        self._file.sync()

    def beat(self) -> None:
        self.status.time = time.time()
        if self._file:
            self._file.write(self.status.encoded())

    def note_ram(self, available_bytes: int) -> None:
        before, self.status.available_bytes = self.status.available_bytes, available_bytes
        self.status.fallen_bytes = max((before or 0) - available_bytes, 0)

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
        if any(other.time >= each.started or (other.host, other.pid) == (each.host, each.pid) for each in living):
            return True
        if other.job is None or other.job != self.status.job or forerunners:
            return False
        return bool(other.job) or self.status.started - other.time < _LATE_START

    def _statuses(self) -> dict[Path, NodeStatus | None]:
        return {folder: read_status(folder) for folder in self._record.glob(f"{layout.NODES}/*")}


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
    return ".".join(ranks) or socket.gethostname(), job if several else None


def _is_starting(folder: Path) -> bool:
    """Whether a folder with no readable status may be that of a machine whose first beat has not arrived here yet.

    A rehearsal's folder has events and no status at all.
    """
    is_rehearsal = (folder / base.FILE_NAME).exists() and not (folder / FILE_NAME).exists()
    try:
        return not is_rehearsal and time.time() - folder.stat().st_mtime < SILENCE
    except OSError:
        return False
