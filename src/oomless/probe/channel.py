"""The probe's end of the channel: a folder of the record, from which it reads settings and to which it appends."""

from __future__ import annotations

import os

from . import settings as _settings
from .events import base

VARIABLE = "OOMLESS_CHANNEL"


class ChannelFile:
    """A file that is opened early and kept open, so that it can still be written when descriptors run out.

    Writing never raises. A job may close our descriptor and reuse its number, so each use checks it first.
    """

    def __init__(self, path: str, flags: int = 0) -> None:
        self._path, self._flags = path, flags | os.O_WRONLY | os.O_CREAT
        self._descriptor, self._identity = -1, (0, 0)

    def descriptor(self) -> int:
        if self._identity != _identity(self._descriptor):
            self._descriptor = os.open(self._path, self._flags, 0o644)
            self._identity = _identity(self._descriptor) or (0, 0)
        return self._descriptor

    def write(self, data: bytes) -> bool:
        """Append, or without O_APPEND overwrite from the start. Tells whether all was written."""
        try:
            if self._flags & os.O_APPEND:
                return os.write(self.descriptor(), data) == len(data)
            return os.pwrite(self.descriptor(), data, 0) == len(data)
        except OSError:
            return False

    def close(self) -> None:
        if self._identity == _identity(self._descriptor):
            os.close(self._descriptor)
        self._descriptor = -1


def _identity(descriptor: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class EventFile:
    """`events.jsonl`. All processes of a node append to it, one write an event, so lines never mix."""

    def __init__(self, folder: str) -> None:
        self._file = ChannelFile(os.path.join(folder, base.FILE_NAME), os.O_APPEND)
        self._torn = False

    def emit(self, event: base.Event) -> None:
        self._torn = not self._file.write((b"\n" if self._torn else b"") + base.encode(event))

    def close(self) -> None:
        self._file.close()


folder = os.environ.get(VARIABLE, "")
_events = EventFile(folder)


def emit(event: base.Event) -> None:
    if folder:
        _events.emit(event)


def read_settings() -> _settings.Settings:
    with open(os.path.join(folder, _settings.FILE_NAME), encoding="utf-8") as file:
        return _settings.Settings.from_json(file.read())
