"""Runs a command as it would have run, on the real machine, and leaves its record."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from ..probe.events.job import JobEnded, JobStarted
from ..probe.settings import Settings
from ..record import layout
from ..record.folder import mark_as_record
from ..record.plan import Plan
from .channel import Channel
from .forwarding import Forwarder
from .host import HostMonitor, HostWarnings, RealGpuMonitor
from .nodes import Node, taking_turns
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


class WatchedJob:
    """A real job under watch. Creating one prepares the record, and may raise OSError. Nothing runs until `run`."""

    def __init__(
        self, config: RunConfig, folder: Path, show_report: Callable[[], None], say: Callable[[str], None]
    ) -> None:
        """While the job runs, `show_report` is called when it stalls, and `say` with each line for the user."""
        self._config, self._folder, self._show_report, self._say = config, folder, show_report, say
        plan = config.plan
        self._command = plan.command(config.command) if plan else config.command
        settings = Settings(export_snapshot=config.export_snapshot, plan=plan.to_settings() if plan else None)
        self._node = Node(folder, self._command, os.environ)
        mark_as_record(folder)
        with taking_turns(folder):
            self._node.clear_earlier_jobs()
            self._channel = Channel(folder, settings)
            self._node.join(self._channel.folder)
            self._streams = Streams(folder / layout.OUTPUT)
        self._clock = StallClock(
            self._channel,
            folder / layout.OUTPUT,
            StallTimeouts(config.stall_after, config.stall_after),
            kill=config.kill_on_stall,
            node=self._node,
            on_stall=self._report_stall,
        )

    def run(self) -> int:
        """Returns the job's status, negative for a signal."""
        channel, plan = self._channel, self._config.plan
        environment = channel.environment(os.environ)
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
            self._say(f"Watching stopped, and the job goes on: {error!r}")
            status = tree.root.wait()
        channel.emit(JobEnded(status, self._streams.finish()))
        self._node.leave()
        return _STALL_STATUS if self._clock.has_killed else status

    def _monitors(self) -> list[Monitor]:
        host = HostMonitor(self._channel, HostWarnings(self._say))
        return [host, RealGpuMonitor(self._channel), self._clock, self._node]

    def _report_stall(self) -> None:
        self._show_report()
        self._say("The job is left running. With --on-stall kill it would have been ended.")


def run_unwatched(command: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the job would inherit that
        signal.signal(number, signal.SIG_DFL)
    with contextlib.suppress(OSError):
        os.execvp(command[0], command)
    os._exit(126)
