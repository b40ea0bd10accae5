"""Shows on stderr how far a rehearsal is: in one live line on a terminal, and else in a line now and then."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ..rehearse.progress import OnProgress, Status
from ..report.text import one_line
from ..sizes import format_size

_SECONDS_BETWEEN_LINES = 20


def describe(status: Status, seconds: float) -> str:
    step = "" if status.step is None else f", step {status.step:,}"
    peak = f", peak {format_size(status.peak_bytes)}" if status.peak_bytes else ""
    return one_line(f"{status.title}: {status.phase}{step}{peak} ({seconds:.0f} s)")


def announce(status: Status) -> str:
    return one_line(f"{status.failure}. Finding what the whole job needs; Ctrl-C gives the report without that.")


class LoggedProgress:
    """For a pipe or a file."""

    def __init__(self, stream: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        self._stream, self._clock = stream, clock
        self._start = self._last = clock()
        self._failure: str | None = None

    def __call__(self, status: Status) -> None:
        now = self._clock()
        with contextlib.suppress(OSError):  # the reader may have gone
            if status.failure not in (None, self._failure):
                self._failure = status.failure
                print(announce(status), file=self._stream, flush=True)
            if now - self._last >= _SECONDS_BETWEEN_LINES:
                self._last = now
                print(describe(status, now - self._start), file=self._stream, flush=True)


@contextlib.contextmanager
def live_progress() -> Iterator[OnProgress]:
    if not sys.stderr.isatty():
        yield LoggedProgress(sys.stderr)
        return
    start, spinner = time.monotonic(), Spinner("line")
    announced: set[str | None] = {None}

    def show(status: Status) -> None:
        if status.failure not in announced:
            announced.add(status.failure)
            live.console.print(Text(announce(status), "red"))
        spinner.update(text=Text(describe(status, time.monotonic() - start), no_wrap=True, overflow="ellipsis"))
        live.refresh()

    with Live(spinner, console=Console(stderr=True), transient=True, auto_refresh=False) as live:
        yield show
