"""Gives the job a stdout and a stderr that behave like the real ones, and starts the relay behind them."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import termios
from pathlib import Path

from . import relay

_ANSWER_SECONDS = 2.0
_STOPS = {signal.SIGTSTP, signal.SIGTTIN}  # these stop the relay together with the job


class Streams:
    """Relays the job's output, and logs it.

    Standard input and the controlling terminal are left alone, so keys and job control reach the job directly.
    """

    def __init__(self, log: Path) -> None:
        self.for_job: dict[str, int] = {}
        destinations: dict[int, int] = {}
        for name, number, stream in (("stdout", 1, sys.__stdout__), ("stderr", 2, sys.__stderr__)):
            if stream is None:
                continue  # closed, and it stays so
            if self.for_job and os.path.sameopenfile(1, 2):
                self.for_job[name] = self.for_job["stdout"]  # one stream keeps their order
            else:
                source, self.for_job[name] = _open_like(number)
                destinations[source] = number
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, log.open("ab") as file:
            self._relay = _start_relay(theirs.fileno(), file.fileno(), destinations)
        for source in destinations:
            os.close(source)

    def hand_over(self) -> None:
        """Close the job's ends of the streams, now that it has its own copies."""
        for descriptor in set(self.for_job.values()):
            os.close(descriptor)

    def also_received(self, number: int) -> bool:
        """Whether the relay got this signal too, which shows that it was not sent to oomless alone."""
        return self._ask(number, _ANSWER_SECONDS) == b"y"

    def finish(self) -> str:
        """Waits until all that the job printed has been passed on, and returns the end of it."""
        answer = self._ask(0, None)
        self._control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._relay.wait(0.1)  # it stays while processes that the job left behind can print
        return answer[1:].decode(errors="replace")

    def _ask(self, question: int, seconds: float | None) -> bytes:
        try:
            self._control.settimeout(seconds)
            self._control.send(bytes([question]))
            while (answer := self._control.recv(relay.TAIL_BYTES + 1)) in (b"y", b"n") and not question:
                pass  # a late answer to an earlier question
        except OSError:
            return b""
        return answer


def _open_like(destination: int) -> tuple[int, int]:
    """Open a pseudo-terminal if the destination is a terminal, or else a pipe. Return our end and the job's."""
    if not os.isatty(destination):
        return os.pipe()
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(destination)
    modes[1] &= ~termios.OPOST  # the real terminal translates newlines
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    relay.copy_window_size(destination, ours)
    return ours, theirs


def _start_relay(control: int, log: int, destinations: dict[int, int]) -> subprocess.Popen[bytes]:
    """Start the process that relays output.

    It inherits blocked signals. Its command line does not name oomless, so `pkill -f oomless` spares it.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _STOPS)
    try:
        with open(relay.__file__, "rb") as program:
            numbers = [control, log, *(number for pair in destinations.items() for number in pair)]
            return subprocess.Popen(
                ["output-relay", "-s", "-S", "-", *map(str, numbers)],
                executable=sys.executable,
                env={**os.environ, "PYTHONHOME": f"{sys.base_prefix}:{sys.base_exec_prefix}", "PYTHONPATH": ""},
                cwd="/",
                stdin=program,
                pass_fds=[control, log, *destinations],
            )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
