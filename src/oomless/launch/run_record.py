"""This machine's part of a real job's record, which survives the job's clearing the folder."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..probe.events import base
from ..probe.settings import Settings
from ..record import layout
from ..record.folder import claim, mark_as_record, spare_folder
from .channel import Channel, node_name
from .nodes import Node, taking_turns


class RunRecord:
    def __init__(self, folder: Path, command: Sequence[str], settings: Settings) -> None:
        """Join the record in `folder`, or start one inside it if another job is using that. May raise OSError."""
        self._held = contextlib.ExitStack()
        if not self._join(folder, command, settings):
            self._join(spare_folder(folder), command, settings)

    def _join(self, folder: Path, command: Sequence[str], settings: Settings) -> bool:
        self.folder, self.node = folder, Node(folder, command, os.environ)
        if not claim(folder, self._held, shared=True):
            return False
        mark_as_record(folder)
        with taking_turns(folder):
            if self.node.has_rival():
                return False
            self.node.clear_earlier_jobs()
            # Appends from several machines to one file overwrite each other on NFS.
            self._has_own_log = self.node.status.job is not None or bool(self.node.others())
            self.node.join(self._own_folder)
            self.channel = Channel(folder, settings)
            self.log = Path(f"/proc/self/fd/{self._held.enter_context(self._log_path.open('ab')).fileno()}")
        return True

    @property
    def _own_folder(self) -> Path:
        return self.folder / layout.NODES / node_name()

    @property
    def _log_path(self) -> Path:
        return (self._own_folder if self._has_own_log else self.folder) / layout.OUTPUT

    def restore(self) -> None:
        """Write the record again from its open files, if the job has removed or moved them.

        It is left until a report is due: a job that clears its folder may be about to make it anew.
        """
        events = self._own_folder / base.FILE_NAME
        if events.exists() and events.samefile(self.channel.held_at):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            mark_as_record(self.folder)
        except UserError:  # the job has put a file of its own there, under one of the record's names
            self.folder = spare_folder(self.folder)
            mark_as_record(self.folder)
        self.node.join(self._own_folder)
        shutil.copyfile(self.channel.held_at, self._own_folder / base.FILE_NAME)
        with contextlib.suppress(shutil.SameFileError):
            shutil.copyfile(self.log, self._log_path)

    def finish(self) -> None:
        """Mark this machine's part as ended, and add its output to that of the others."""
        self.node.leave()
        with contextlib.suppress(OSError, UserError):
            self.restore()
            if self._has_own_log:
                joint = self.folder / layout.OUTPUT
                with taking_turns(self.folder), self.log.open("rb") as own, joint.open("ab") as file:
                    shutil.copyfileobj(own, file)
