"""Notices that a command only hands its work to a daemon, as `srun` and `docker run` do.

Such a job's processes are not ours, so neither their progress nor their memory shows, and it must never be called hung.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from ..probe.events.base import Event
from ..probe.events.job import RanElsewhere
from .channel import Channel
from .progress import ProgressSigns
from .threads import stat_fields

_ALWAYS = {"srun", "sbatch", "qsub", "bsub", "jsrun", "aprun", "blaunch", "docker", "podman", "kubectl", "ray", "sky"}
_UNLESS_LOCAL = {"mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun", "ssh", "pdsh"}
_SECONDS_ALIVE = 0.7  # a process of ours that lives so long is seen among ours
_REMEMBERED = 30.0  # seconds, before an id may belong to a new process
_MOST_PIDS = 100_000


class Elsewhere:
    def __init__(self, channel: Channel, say: Callable[[str], None]) -> None:
        self._channel, self._say = channel, say
        self._ours = {os.getpid()}
        self._strangers: dict[int, float] = {}  # when each was first heard from
        self._program: str | None = None
        self._heard = self._said = False

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> None:
        now, alive = time.monotonic(), {process.pid for process in processes}
        self._ours = (self._ours if len(self._ours) < _MOST_PIDS else {os.getpid()}) | alive
        if not self._heard and self._hears_a_stranger({event.pid for event in events}, now):
            self._heard = True
            self._announce()
        if processes and not self._said and _name(processes[0]) in _ALWAYS:
            self._program = _name(processes[0])
            self._announce()

    def _hears_a_stranger(self, speakers: set[int], now: float) -> bool:
        """Whether a process that wrote an event has lived for a while, here or on another machine, and is not ours."""
        waiting = {**dict.fromkeys(speakers, now), **self._strangers}
        self._strangers = {pid: at for pid, at in waiting.items() if pid not in self._ours and now - at < _REMEMBERED}
        old = [pid for pid, at in self._strangers.items() if now - at > _SECONDS_ALIVE]
        return any(pid in speakers or (now - self._strangers[pid] < 3 * _SECONDS_ALIVE and _lives(pid)) for pid in old)

    def has_part(self, processes: list[psutil.Process], signs: ProgressSigns) -> bool:
        """Whether a part of the job may be at work out of sight."""
        if self._heard or signs.training():
            return self._heard
        names = set(map(_name, processes))
        starts_ranks = any(_parent_name(each) in _UNLESS_LOCAL for each in processes if each.pid in signs.pythons())
        found = names & (_ALWAYS if starts_ranks else _ALWAYS | _UNLESS_LOCAL)
        if found & _ALWAYS and not self._said:
            self._program = min(found & _ALWAYS)
            self._announce()
        return bool(found)

    def _announce(self) -> None:
        self._channel.emit(RanElsewhere(self._program, self._heard))
        if not self._said:
            self._said, program = True, self._program or "Its launcher"
            self._say(
                f"{program} starts the job out of sight, so hangs and CPU RAM are not watched and nothing is ended. "
                f"Put oomless inside it, as in: {self._program or 'srun'} ... oomless run -- python train.py"
            )


def _lives(pid: int) -> bool:
    return stat_fields(Path(f"/proc/{pid}/stat"))[:1] not in ([], [b"Z"], [b"X"])


def _name(process: psutil.Process | None) -> str:
    with contextlib.suppress(psutil.Error):
        return process.name() if process else ""
    return ""


def _parent_name(process: psutil.Process) -> str:
    with contextlib.suppress(psutil.Error):
        return _name(process.parent())
    return ""
