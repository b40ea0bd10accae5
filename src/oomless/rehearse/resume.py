"""Keeps the job's files as they were after its first complete checkpoint, for `--then`."""

from __future__ import annotations

from pathlib import Path

import psutil

from ..launch.channel import Channel
from ..probe.events.base import Event
from ..probe.events.loops import CHECKPOINT_KEPT, CheckpointComplete
from .sandbox import Sandbox


class CheckpointKeeper:
    def __init__(self, sandbox: Sandbox, channel: Channel, into: Path) -> None:
        self._sandbox, self._into = sandbox, into
        self._answer = channel.folder / CHECKPOINT_KEPT

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> None:
        if any(isinstance(event, CheckpointComplete) for event in events):
            self.keep()

    def keep(self) -> None:
        """Keep a copy of what the job has written.

        The process that saved waits for the answer, so it cannot overwrite the checkpoint meanwhile.
        """
        if not self._answer.exists():
            try:
                self._sandbox.freeze(self._into)
            finally:
                self._answer.touch()
