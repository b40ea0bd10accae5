"""Waits for a job, and lets monitors look at it meanwhile."""

from __future__ import annotations

import subprocess
import traceback
from collections.abc import Sequence
from typing import Protocol

import psutil

from ..errors import UserError
from ..probe.events.base import Event
from ..probe.events.job import JobStopped
from ..probe.events.process import Fault
from .channel import Channel
from .tree import ProcessTree

_INTERVAL = 0.2
_QUICK_POLLS = 300  # after these the job is a long one, and a slower pace costs it less
_SLOW_INTERVAL = 0.5


class Monitor(Protocol):
    def poll(self, processes: list[psutil.Process], events: list[Event]) -> JobStopped | None:
        """Look at the job's live processes and new events: several times a second, and once after the job's end.

        Returning a JobStopped ends the job.
        """


def supervise(tree: ProcessTree, channel: Channel, monitors: Sequence[Monitor]) -> int:
    """Returns the status of the job's first process. A monitor that fails is dropped, and the job goes on."""
    working = list(monitors)
    polls = 0
    while True:
        polls += 1
        try:
            status = tree.root.wait(_INTERVAL if polls < _QUICK_POLLS else _SLOW_INTERVAL)
        except subprocess.TimeoutExpired:
            status = None
        stop = _poll(working, tree, channel)
        if status is not None:
            return status
        if stop:
            channel.emit(stop)
            tree.kill()


def _poll(monitors: list[Monitor], tree: ProcessTree, channel: Channel) -> JobStopped | None:
    try:
        processes, events = tree.processes(), channel.receive()
    except (OSError, psutil.Error):
        return None
    stops = []
    for monitor in list(monitors):
        try:
            stops.append(monitor.poll(processes, events))
        except UserError:
            raise
        except Exception:
            monitors.remove(monitor)
            channel.emit(Fault(type(monitor).__name__, traceback.format_exc(limit=-4)))
    return next(filter(None, stops), None)
