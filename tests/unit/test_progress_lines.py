"""Off a terminal, progress is a line now and then."""

import io

from oomless.cli.progress import LoggedProgress
from oomless.rehearse.progress import Status


def test_a_pipe_gets_a_line_every_twenty_seconds():
    stream, seconds = io.StringIO(), iter(range(50))
    show = LoggedProgress(stream, clock=lambda: next(seconds))
    for step in range(1, 50):
        show(Status(phase="train", step=100 * step, peak_bytes=3 << 30))
    assert stream.getvalue().splitlines() == [
        "Rehearsing: train, step 2,000, peak 3.0 GiB (20 s)",
        "Rehearsing: train, step 4,000, peak 3.0 GiB (40 s)",
    ]
