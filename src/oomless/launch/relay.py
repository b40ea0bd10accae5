"""Copies the job's output to where it would have gone, and to the log.

It is a program of its own, with the standard library only, so that the job can still print after oomless is killed.

Arguments: the descriptors of the control socket and the log, then a source and a destination for each stream.
A byte on the control socket asks a question: 0 for the end of the output, or else whether that signal arrived here.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import signal
import sys
import termios
import threading
from _socket import socket

TAIL_BYTES = 6000
_CHUNK = 1 << 16
_LAST_CHUNKS = 32  # more than a pipe holds: a process that the job left behind may print for ever
_READER_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET)


def copy_window_size(terminal: int, pseudo_terminal: int) -> bool:
    """Copy a terminal's size to a pseudo-terminal, and tell whether it changed."""
    with contextlib.suppress(OSError):
        size = fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8))
        if size != fcntl.ioctl(pseudo_terminal, termios.TIOCGWINSZ, bytes(8)):
            fcntl.ioctl(pseudo_terminal, termios.TIOCSWINSZ, size)
            return True
    return False


class _Relay:
    def __init__(self, control: socket, log: int, streams: dict[int, int]) -> None:
        self._control, self._log, self._streams = control, log, streams
        self._tail = b""
        self._turn = threading.Lock()

    def copy(self) -> None:
        while self._streams:
            with contextlib.suppress(OSError):  # the other thread may have closed a stream
                select.select(list(self._streams), [], [])
            with self._turn:
                self._copy_ready()

    def answer(self) -> None:
        with contextlib.suppress(OSError):
            while question := self._control.recv(1):
                if question[0]:
                    self._control.send(b"y" if signal.sigtimedwait([question[0]], 0) else b"n")
                    continue
                with self._turn:
                    for _ in range(_LAST_CHUNKS):
                        self._copy_ready()
                self._control.send(b"." + self._tail)

    def follow_window(self) -> None:
        while signal.sigwait([signal.SIGWINCH]):
            changes = [copy_window_size(destination, source) for source, destination in list(self._streams.items())]
            if any(changes):
                os.killpg(0, signal.SIGWINCH)  # the job may have asked for the size before we had set it

    def _copy_ready(self) -> None:
        for source in select.select(list(self._streams), [], [], 0)[0]:
            try:
                data = os.read(source, _CHUNK)
            except OSError:  # how a pseudo-terminal says that its last writer has gone
                data = b""
            self._tail = (self._tail + data)[-TAIL_BYTES:]
            with contextlib.suppress(OSError):
                os.write(self._log, data)
            if not data or not _write(self._streams[source], data):
                # The job's next write then fails, as it would have on the closed pipe itself.
                del self._streams[source]
                os.close(source)


def _write(destination: int, data: bytes) -> bool:
    """Write all the data, and tell whether anyone still reads."""
    while data:
        try:
            data = data[os.write(destination, data) :]
        except BlockingIOError:
            select.select([], [destination], [])
        except OSError as error:
            return error.errno not in _READER_GONE
    return True


if __name__ == "__main__":
    _control, _log, *_pairs = map(int, sys.argv[1:])
    _relay = _Relay(socket(fileno=_control), _log, dict(zip(_pairs[::2], _pairs[1::2], strict=True)))
    threading.Thread(target=_relay.follow_window, daemon=True).start()
    threading.Thread(target=_relay.answer).start()
    _relay.copy()
