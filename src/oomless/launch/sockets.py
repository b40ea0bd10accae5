"""How much a job's TCP sockets have carried. `send` and `recv` are missing from a process's counts of I/O."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from collections.abc import Iterable, Iterator

from .threads import entries

# From sock_diag(7), linux/inet_diag.h and linux/tcp.h.
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP = 4, 20, 0x301
_TCP_INFO = 2
_CONNECTED = 0xFFF & ~(1 << 6 | 1 << 7 | 1 << 10)  # all states but TIME_WAIT, CLOSE and LISTEN
_HEADER = struct.Struct("IHHII")
_INODE_AT, _ATTRIBUTES_AT, _CARRIED_AT = 68, 72, 120


def carried_bytes(pids: Iterable[int]) -> dict[int, int]:
    """The bytes acknowledged and received by each socket of these processes, by its inode."""
    links = set()
    for path in (each for pid in pids for each in entries(pid, "fd")):
        with contextlib.suppress(OSError):
            links.add(os.readlink(path))
    carried: dict[int, int] = {}
    for family in (socket.AF_INET, socket.AF_INET6):
        with contextlib.suppress(OSError, struct.error):
            carried.update(each for each in map(_carried, _sockets(family)) if f"socket:[{each[0]}]" in links)
    return carried


def _sockets(family: int) -> Iterator[bytes]:
    request = struct.pack("BBBxI48x", family, socket.IPPROTO_TCP, 1 << (_TCP_INFO - 1), _CONNECTED)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
        while data := kernel.recv(1 << 16):
            while data:
                length, kind, *_ = _HEADER.unpack_from(data)
                if kind != _BY_FAMILY:  # the end, or an error
                    return
                yield data[_HEADER.size : length]
                data = data[_aligned(length) :]


def _carried(message: bytes) -> tuple[int, int]:
    (inode,), at = struct.unpack_from("I", message, _INODE_AT), _ATTRIBUTES_AT
    while at < len(message):
        length, kind = struct.unpack_from("HH", message, at)
        if kind == _TCP_INFO:
            return inode, sum(struct.unpack_from("QQ", message, at + 4 + _CARRIED_AT))
        at += _aligned(max(length, 4))
    return inode, 0


def _aligned(length: int) -> int:
    return -(-length // 4) * 4
