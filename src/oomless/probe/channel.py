"""The probe's end of the channel: its settings, and the folder of the record to which it appends."""

from __future__ import annotations

import contextlib
import os

from . import settings as _settings
from .events import base

VARIABLE = "OOMLESS_CHANNEL"
# These two serve a job that has removed the record's folder, as one does that clears its output folder.
SETTINGS_VARIABLE = "OOMLESS_SETTINGS"
HELD_VARIABLE = "OOMLESS_HELD_EVENTS"  # the launcher's own descriptor of the events, as a path in /proc


class ChannelFile:
    """A file that is opened early and kept open, so that it can still be written when descriptors run out.

    Writing never raises. A job may close our descriptor and reuse its number, so each use checks it first.
    """

    def __init__(self, path: str, flags: int = 0, held_at: str = "") -> None:
        self._path, self._flags, self._held_at = path, flags | os.O_WRONLY | os.O_CREAT, held_at
        self._descriptor, self._identity = -1, (0, 0)

    def descriptor(self) -> int:
        if self._identity != _identity(self._descriptor):
            self._descriptor = os.open(self._place(), self._flags, 0o644)
            self._identity = _identity(self._descriptor) or (0, 0)
        return self._descriptor

    def _place(self) -> str:
        """Where to open the file. On another machine, or after the launcher's end, `held_at` is not this file."""
        with contextlib.suppress(OSError):
            if self._held_at and os.path.join(*self._path.split(os.sep)[-2:]) in os.readlink(self._held_at):
                return self._held_at
        return self._path

    def write(self, data: bytes) -> bool:
        """Append, or without O_APPEND overwrite from the start. Tells whether all was written."""
        try:
            if self._flags & os.O_APPEND:
                return os.write(self.descriptor(), data) == len(data)
            return os.pwrite(self.descriptor(), data, 0) == len(data)
        except OSError:
            return False

    def sync(self) -> None:
        """Make what was written visible to other machines. NFS does so only on a sync or a close, or much later."""
        with contextlib.suppress(OSError):
            os.fsync(self.descriptor())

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

    def __init__(self, folder: str, held_at: str = "") -> None:
        self._file = ChannelFile(os.path.join(folder, base.FILE_NAME), os.O_APPEND, held_at)
        self._torn = False

    def emit(self, event: base.Event) -> bool:
        """Append an event, and tell whether that worked. A lost one leaves a line that cannot be read, as a sign."""
        self._torn = not self._file.write((b"?\n" if self._torn else b"") + base.encode(event))
        return not self._torn

    def close(self) -> None:
        self._file.close()


folder = os.environ.get(VARIABLE, "")
_events = EventFile(folder, os.environ.get(HELD_VARIABLE, ""))
_settings_text = os.environ.get(SETTINGS_VARIABLE, "{}")


def emit(event: base.Event) -> None:
    if folder:
        _events.emit(event)


def read_settings() -> _settings.Settings:
    return _settings.Settings.from_json(_settings_text)
