"""Bytes that the processes of a machine hold once.

They live in a sealed memfd, which has no name and no size limit but RAM. The kernel frees it with its last user,
however that one dies. A process offers its bytes by listening on an abstract socket named after their checksum.
Nothing is ever sent: connecting tells the owner's pid, and the memfd is then opened through /proc.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import mmap
import os
import socket
import struct
import sys
import time
import weakref
import zlib
from multiprocessing import context, reduction
from typing import Any, Iterable

_NAME = "oomless-shared"
_CLOSE_ON_EXEC_AND_SEALABLE = 3
_ADD_SEALS, _GET_SEALS, _ALL_SEALS = 1033, 1034, 15  # Pythons built against an old libc lack these names
_POPULATE = 0x8000
_STEP = 1 << 20


class Region:
    def __init__(self, descriptor: int, populate: bool = False) -> None:
        """Takes the descriptor over. The maker maps all pages at once, so that they show in its PSS."""
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        # Old kernels refuse a shared mapping of a sealed file. A private one that is only read shares its pages too.
        self.data = mmap.mmap(descriptor, 0, mmap.MAP_PRIVATE | (_POPULATE * populate), mmap.PROT_READ)

    @classmethod
    def holding(cls, chunks: Iterable[bytes]) -> Region:
        """A region of these bytes: that of another process of this user, if one holds the same."""
        descriptor, checksum = _create(), 0
        try:
            with open(descriptor, "wb", closefd=False) as file:
                for chunk in chunks:
                    file.write(chunk)
                    checksum = zlib.crc32(chunk, checksum)
            fcntl.fcntl(descriptor, _ADD_SEALS, _ALL_SEALS)
        except BaseException:
            os.close(descriptor)
            raise
        region = cls(descriptor, populate=True)
        address = f"\0{_NAME}-{os.getuid()}-{len(region.data)}-{checksum}"
        with contextlib.suppress(OSError):  # a copy of our own is no failure
            if not region._offer(address):
                return region._equal_in(_owner(address)) or region
        return region

    def _offer(self, address: str) -> bool:
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(address)
            listener.listen(4096)
        except OSError:
            listener.close()
            return False
        weakref.finalize(self, listener.close)
        return True

    def _equal_in(self, pid: int) -> Region | None:
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):  # the owner opens and closes files as we look
                if os.readlink(entry.path).startswith(f"/memfd:{_NAME}") and entry.stat().st_size == len(self.data):
                    other = Region(os.open(entry.path, os.O_RDONLY))
                    if other._inode() != self._inode() and other._is_sealed() and other._equals(self):
                        return other
        return None

    def _inode(self) -> int:
        return os.fstat(self._descriptor).st_ino

    def _is_sealed(self) -> bool:
        return fcntl.fcntl(self._descriptor, _GET_SEALS) & _ALL_SEALS == _ALL_SEALS

    def _equals(self, other: Region) -> bool:
        return all(self.data[at : at + _STEP] == other.data[at : at + _STEP] for at in range(0, len(self.data), _STEP))

    def __reduce__(self) -> tuple[Any, ...]:
        if is_starting_process():
            return _inherit, (reduction.DupFd(self._descriptor),)
        return Region.holding, ([self.data[:]],)


def is_starting_process() -> bool:
    """Whether what is being pickled is for a new child, which can inherit descriptors."""
    return context.get_spawning_popen() is not None


def _inherit(handle: Any) -> Region:
    descriptor = handle.detach()
    os.set_inheritable(descriptor, False)
    return Region(descriptor)


def _create() -> int:
    if sys.platform != "linux":
        raise OSError("Shared containers need Linux. Keep the plain list or dict on this system.")
    if hasattr(os, "memfd_create"):
        return os.memfd_create(_NAME, _CLOSE_ON_EXEC_AND_SEALABLE)
    create = getattr(ctypes.CDLL(None), "memfd_create", None)  # conda's Pythons before 3.12 lack the wrapper
    descriptor = create(_NAME.encode(), _CLOSE_ON_EXEC_AND_SEALABLE) if create else -1
    if descriptor < 0:
        raise OSError("This system gives no memfd. Keep the plain list or dict on it.")
    return descriptor


def _owner(address: str) -> int:
    with socket.socket(socket.AF_UNIX) as caller:
        caller.setblocking(False)
        for _ in range(50):
            if caller.connect_ex(address) == 0:
                break
            time.sleep(0.01)  # the owner is between `bind` and `listen`
        pid, user, _ = struct.unpack("iII", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if user != os.getuid():
        raise PermissionError(address)
    return pid


def give_heap_back() -> None:
    """Return free heap to the kernel. glibc keeps freed pages for itself unless it is asked."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None:
        trim(0)
