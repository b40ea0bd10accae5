"""One line on the terminal that shows how far a rehearsal is. Nothing is printed when stderr is piped."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ..rehearse.progress import OnProgress, Status
from ..report.text import one_line
from ..sizes import format_size


@contextlib.contextmanager
def live_progress() -> Iterator[OnProgress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    start, spinner = time.monotonic(), Spinner("line")

    def show(status: Status) -> None:
        step = "" if status.step is None else f", step {status.step:,}"
        peak = f", peak {format_size(status.peak_bytes)}" if status.peak_bytes else ""
        line = f"{status.title}: {status.phase}{step}{peak} ({time.monotonic() - start:.0f} s)"
        spinner.update(text=Text(one_line(line), no_wrap=True, overflow="ellipsis"))
        live.refresh()

    with Live(spinner, console=Console(stderr=True), transient=True, auto_refresh=False) as live:
        yield show
