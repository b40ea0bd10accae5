"""Receives descriptors from the launcher, and answers the job's intercepted system calls.

The answering is done in C, by threads of this process: Yama lets only an ancestor read the job's memory.
"""

from __future__ import annotations

import ctypes
import os
import secrets
import socket
import struct
import threading
from contextlib import suppress
from pathlib import Path

from .layout import BUILT
from .trees import copy_tree


class Supervisor:
    def __init__(self, first_shm: Path | None) -> None:
        """`first_shm` holds the files that a private /dev/shm starts with."""
        self.address = f"oomless-{secrets.token_hex(8)}"
        self.shm: int | None = None  # the root of the latest command's private tmpfs
        self._first_shm = first_shm
        self._library = ctypes.CDLL(str(BUILT / "libsupervisor.so"))
        self._stop_reader, self._stop_writer = os.pipe()
        self._servers: list[threading.Thread] = []
        self._door = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._door.bind(f"\0{self.address}")
        self._door.listen()
        self._doorman = threading.Thread(target=self._admit, name="sandbox door", daemon=True)
        self._doorman.start()

    def close(self) -> None:
        """Stop serving. From now on, intercepted calls of any surviving process fail."""
        self._door.shutdown(socket.SHUT_RDWR)
        self._doorman.join()
        self._door.close()
        os.close(self._stop_writer)
        for server in self._servers:
            server.join()
        os.close(self._stop_reader)
        if self.shm is not None:
            os.close(self.shm)
            self.shm = None

    def _admit(self) -> None:
        while True:
            try:
                launcher, _ = self._door.accept()
            except OSError:
                return
            with launcher, suppress(OSError):  # the launcher reports a missing answer
                _, uid, _ = struct.unpack("iII", launcher.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                if uid == os.geteuid():
                    self._receive(launcher)

    def _receive(self, launcher: socket.socket) -> None:
        while True:
            message, descriptors, _, _ = socket.recv_fds(launcher, 8192, 1)
            if not descriptors:
                return
            os.set_inheritable(descriptors[0], False)
            if message == b"shm":
                self._adopt_shm(descriptors[0])
            else:
                server = threading.Thread(target=self._serve, args=(descriptors[0], message), daemon=True)
                server.start()
                self._servers.append(server)
            launcher.send(b".")

    def _adopt_shm(self, root: int) -> None:
        previous, self.shm = self.shm, root
        source = self._first_shm if previous is None else Path(f"/proc/self/fd/{previous}/upper")
        if source and source.is_dir():
            copy_tree(source, Path(f"/proc/self/fd/{root}/upper"))
        if previous is not None:
            os.close(previous)

    def _serve(self, listener: int, settings: bytes) -> None:
        try:
            self._library.oomless_supervise(listener, self._stop_reader, settings)
        finally:
            os.close(listener)
