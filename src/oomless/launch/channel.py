"""The launcher's end of the channel to the probes of one node."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from pathlib import Path

from .. import probe
from ..probe import channel, settings
from ..probe.events import base
from ..record import layout
from ..record.decode import decode

_BOOT = Path(probe.__file__).parent / "boot"


def node_name() -> str:
    return f"{socket.gethostname()}-{os.getpid()}"


class Channel:
    def __init__(self, record: Path, wanted: settings.Settings) -> None:
        self.node = node_name()
        self.folder = record / layout.NODES / self.node
        self.folder.mkdir(parents=True, exist_ok=True)
        self._settings = wanted.to_json()
        (self.folder / settings.FILE_NAME).write_text(self._settings)
        (self.folder / base.FILE_NAME).touch()
        self._incoming = (self.folder / base.FILE_NAME).open("rb")
        self.held_at = f"/proc/{os.getpid()}/fd/{self._incoming.fileno()}"  # it outlives the folder
        self._events = channel.EventFile(str(self.folder), self.held_at)
        self._partial = b""
        self.has_lost_events = False

    def environment(self, base_environment: Mapping[str, str], held: bool = False) -> dict[str, str]:
        """An environment in which every Python loads the probe. With `held`, it writes through our descriptor."""
        paths = [str(_BOOT), *filter(None, [base_environment.get("PYTHONPATH")])]
        return {
            **base_environment,
            "PYTHONPATH": os.pathsep.join(paths),
            channel.VARIABLE: str(self.folder),
            channel.SETTINGS_VARIABLE: self._settings,
            channel.HELD_VARIABLE: self.held_at if held else "",
        }

    def emit(self, event: base.Event) -> None:
        self.has_lost_events |= not self._events.emit(event)

    def receive(self) -> list[base.Event]:
        """The events written since the last call, our own among them."""
        *lines, self._partial = (self._partial + self._incoming.read()).split(b"\n")
        events = [event for event in map(decode, lines) if event]
        for event in events:
            event.node = self.node
        return events

    def close(self) -> None:
        self._events.close()
        self._incoming.close()
