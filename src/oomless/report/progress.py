"""One line on the terminal that shows how far a rehearsal is. Nothing is printed when stderr is piped."""

from __future__ import annotations

import sys
import time

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ..probe.events.base import Event
from ..probe.events.gpu import GpuMemory
from ..probe.events.job import JobStarted
from ..probe.events.training import Progress
from ..sizes import format_size
from .text import one_line


class LiveProgress:
    def __init__(self, title: str) -> None:
        self.title = title
        self._start = time.monotonic()
        self._doing, self._peak = "setup", 0
        self._spinner = Spinner("line")
        self._live = Live(self._spinner, console=Console(stderr=True), transient=True, auto_refresh=False)

    def __enter__(self) -> LiveProgress:
        if sys.stderr.isatty():
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def begin(self, title: str) -> None:
        """The next of several rehearsals."""
        self.title = title

    def poll(self, processes: object, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, JobStarted):
                self._doing, self._peak = "setup", 0
            elif isinstance(event, Progress):
                self._doing = f"{event.phase}, step {(event.steps or event.backwards) + event.skipped_steps:,}"
            elif isinstance(event, GpuMemory):
                self._peak = max(self._peak, event.peak_allocated_bytes)
        if self._live.is_started:
            peak = f", peak {format_size(self._peak)}" if self._peak else ""
            line = f"{self.title}: {self._doing}{peak} ({time.monotonic() - self._start:.0f} s)"
            self._spinner.update(text=Text(one_line(line), no_wrap=True, overflow="ellipsis"))
            self._live.refresh()
