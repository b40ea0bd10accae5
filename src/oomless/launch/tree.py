"""The job's processes, orphans included."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import Any

import psutil

from ..errors import UserError

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_TRIES = 3


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """Have the kernel send this process a signal when its parent ends."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, number)


class ProcessTree:
    """Starts the job. This process adopts its orphans, so none can slip out of the tree.

    Any child that it starts later is taken for the job's, so a caller of the API must never be this process.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], **options: Any) -> None:
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)
        self._known: dict[tuple[int, int], psutil.Process | None] = {}  # by pid and inode; None for a stranger
        self._strangers = set(psutil.Process().children(recursive=True))
        try:
            self.root = subprocess.Popen(command, env=environment, **options)
        except OSError as error:
            raise UserError(f"Cannot start {command[0]}: {error.strerror}.", "Check that it runs by itself.") from None

    def processes(self) -> list[psutil.Process]:
        """List the job's live processes, the first one first."""
        alive = []
        for process in self._descendants():
            with contextlib.suppress(psutil.Error, ChildProcessError):
                if process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
                elif process.pid != self.root.pid and process.ppid() == os.getpid():
                    os.waitpid(process.pid, os.WNOHANG)
        return alive

    def _descendants(self) -> list[psutil.Process]:
        """List the job's processes.

        A process never enters or leaves the tree, so each of the machine's is looked at only once.
        """
        with os.scandir("/proc") as entries:
            keys = [(int(entry.name), entry.inode()) for entry in entries if entry.name.isdecimal()]
        self._known = {key: self._known[key] if key in self._known else self._adopt(key[0]) for key in keys}
        return sorted(filter(None, self._known.values()), key=lambda process: process.pid != self.root.pid)

    def _adopt(self, pid: int) -> psutil.Process | None:
        for _ in range(_TRIES):  # an ancestor may end meanwhile
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                ancestor = process.ppid()
                while ancestor not in (0, os.getpid()):
                    ancestor = psutil.Process(ancestor).ppid()
                return process if ancestor and process not in self._strangers else None
        return None

    def kill(self) -> None:
        """Stop all before killing any, so that none reports the death of another as its own error."""
        deadline = time.monotonic() + 30  # a process that waits for a dead disk cannot be killed
        while (alive := self.processes()) and time.monotonic() < deadline:
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in alive:
                    with contextlib.suppress(psutil.Error):
                        process.send_signal(number)
            time.sleep(0.02)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.root.wait(1)
