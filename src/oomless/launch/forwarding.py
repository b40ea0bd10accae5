"""Passes signals on to the job, once each, and ends oomless as the job ended."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from typing import NoReturn

from .streams import Streams

_FORWARDED = (
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM,
    signal.SIGXCPU, signal.SIGURG,
)  # fmt: skip
_SENDER_SECONDS = 0.05  # for a sender that signals the processes one by one, as Slurm does


class Forwarder:
    """Passes signals that were sent to oomless alone on to the job.

    The job shares our process group, so it gets Ctrl-C and signals for the whole group by itself.
    """

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._job: subprocess.Popen[bytes] | None = None
        self._waiting: list[int] = []
        self._busy = False
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # the job inherits what nohup has set
                signal.signal(number, self._receive)

    def forward_to(self, job: subprocess.Popen[bytes]) -> None:
        while self._waiting:
            number = self._waiting.pop(0)
            self._streams.also_received(number)
            job.send_signal(number)
        self._job = job

    def _receive(self, number: int, _frame: object) -> None:
        if number not in self._waiting:
            self._waiting.append(number)
        if self._job is None or self._job.returncode is not None or self._busy:
            return
        self._busy = True
        while self._waiting:
            time.sleep(_SENDER_SECONDS)
            self._forward(self._job.pid, self._waiting.pop(0))
        self._busy = False

    def _forward(self, job: int, number: int) -> None:
        with contextlib.suppress(OSError):
            if not (self._streams.also_received(number) and os.getpgid(job) == os.getpgrp()):
                os.kill(job, number)


def exit_like(status: int) -> NoReturn:
    """End this process as the job ended.

    A shell, or a scheduler, tells death by a signal from an exit with a status.
    """
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, AttributeError):
            stream.flush()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump of ours would overwrite the job's
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)  # a closed pipe would change the status of an ordinary exit
