"""Reads a file or a pipe that someone hands to `explain`, whatever it is packed in."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from ..errors import UserError

_CHUNK = 1 << 18
_HEAD = 8192
_PACKED: dict[bytes, Callable[[Any], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}


class Input:
    """A stream, unpacked. It is read once from start to end, so a pipe will do."""

    def __init__(self, stream: IO[bytes], name: str, size: int = 0) -> None:
        self.name = name
        self.size = size  # on disk, or 0 if unknown
        self.damaged = False  # the packing broke off, so the end is missing
        start = stream.read(_HEAD)
        rejoined = io.BufferedReader(_Rejoined(start, stream))
        unpack = next((opener for magic, opener in _PACKED.items() if start.startswith(magic)), None)
        self._stream = unpack(rejoined) if unpack else rejoined
        self.head = b""
        while len(self.head) < _HEAD and (chunk := self._read()):
            self.head += chunk
        if not self.head:
            self.require_whole()
            raise UserError(f"{name} is empty.", "Errors go to stderr, so capture a job with `COMMAND > job.log 2>&1`.")

    def chunks(self) -> Iterator[bytes]:
        yield self.head
        yield from iter(self._read, b"")

    def require_whole(self) -> None:
        if self.damaged:
            raise UserError(f"{self.name} is compressed, and is truncated or damaged.", "Copy or compress it again.")

    def _read(self) -> bytes:
        try:
            return b"" if self.damaged else self._stream.read1(_CHUNK)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the packing's
                raise
            self.damaged = True
            return b""


class _Rejoined(io.RawIOBase):
    """A stream with the bytes that were taken from its start put back."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._start = io.BytesIO(start)
        self._rest: Any = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._start.readinto(buffer) or self._rest.readinto(buffer)
