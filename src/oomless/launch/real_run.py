"""Runs a command as it would have run, on the real machine, and leaves its record."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

from ..errors import UserError
from ..probe.events.job import DriverSilent, JobEnded, JobStarted
from ..probe.settings import Settings
from ..record.plan import Plan
from .elsewhere import Elsewhere
from .forwarding import Forwarder
from .host import HostMonitor, HostWarnings, RealGpuMonitor
from .nvml import START_SECONDS, NvmlThread, list_gpus
from .run_record import RunRecord
from .stall import StallClock, StallTimeouts
from .streams import Streams
from .supervise import Monitor, supervise
from .tree import ProcessTree

_STALL_STATUS = 124  # as from `timeout`


@dataclass(frozen=True)
class RunConfig:
    """What to watch, and how."""

    command: list[str]
    stall_after: float
    kill_on_stall: bool = False
    plan: Plan | None = None
    export_snapshot: bool = False


class Voice(NamedTuple):
    """How a watched job speaks to its user. The folder is the record's."""

    say: Callable[[str], None]
    show_report: Callable[[Path], None]
    say_cause: Callable[[Path], None]  # of the RAM that is about to run out


class WatchedJob:
    """A real job under watch. Creating one prepares the record, and may raise OSError. Nothing runs until `run`."""

    def __init__(self, config: RunConfig, folder: Path, voice: Voice) -> None:
        self._config, self._voice = config, voice
        plan = config.plan
        self._command = plan.command(config.command) if plan else config.command
        self._gpus = list_gpus()
        settings = Settings(
            export_snapshot=config.export_snapshot,
            plan=plan.to_settings() if plan else None,
            gpu_uuids=[gpu.uuid for gpu in self._gpus or ()],
        )
        self._record = record = RunRecord(folder, self._command, settings)
        if record.folder != folder:
            voice.say(f"Another job is using {folder}, so this one's record is in {record.folder}.")
        self._streams = Streams(record.log)
        self._elsewhere = Elsewhere(record.channel, voice.say)
        self._clock = StallClock(
            record.channel,
            record.log,
            StallTimeouts(config.stall_after, config.stall_after),
            kill=config.kill_on_stall,
            node=record.node,
            elsewhere=self._elsewhere,
            on_stall=self._report_stall,
        )

    def run(self) -> int:
        """Run the job and show its report. Return its status, negative for a signal."""
        channel, plan = self._record.channel, self._config.plan
        environment = channel.environment(os.environ, held=True)
        if plan:
            environment.update(plan.environment(environment))
        channel.emit(JobStarted(self._command, os.getcwd(), False, plan=dict(plan.remedies()) if plan else {}))
        monitors = self._monitors()
        forwarder = Forwarder(self._streams)
        tree = ProcessTree(self._command, environment, close_fds=False, **self._streams.for_job)
        self._streams.hand_over()
        forwarder.forward_to(tree.root)
        try:
            status = supervise(tree, channel, monitors)
        except Exception as error:
            self._voice.say(f"Watching stopped, and the job goes on: {error!r}")
            status = tree.root.wait()
        channel.emit(JobEnded(status, self._streams.finish()))
        self._record.finish()
        if channel.has_lost_events:
            self._voice.say(f"The record in {self._record.folder} is incomplete: its disk was full or out of reach.")
        self._voice.show_report(self._record.folder)
        return _STALL_STATUS if self._clock.has_killed else status

    def _monitors(self) -> list[Monitor]:
        channel, node = self._record.channel, self._record.node
        warnings = HostWarnings(self._voice.say, node.note_ram, lambda: self._voice.say_cause(self._record.folder))
        gpus = [NvmlThread(RealGpuMonitor(channel, self._gpus), channel)] if self._gpus else []
        if self._gpus is None:
            channel.emit(DriverSilent(START_SECONDS))
        return [HostMonitor(channel, warnings), *gpus, self._elsewhere, self._clock, node]

    def _report_stall(self) -> None:
        with contextlib.suppress(OSError, UserError):
            self._record.restore()
        self._voice.show_report(self._record.folder)
        self._voice.say("The job is left running. With --on-stall kill it would have been ended.")


def run_unwatched(command: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the job would inherit that
        signal.signal(number, signal.SIG_DFL)
    with contextlib.suppress(OSError):
        os.execvp(command[0], command)
    os._exit(126)
