"""Ends a rehearsed job should the process that supervises it be killed, as by `pkill -9 oomless`."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator

# It waits for the end of its input, which only our death brings. Its command line does not name oomless.
_SCRIPT = """
read -r _
for _ in 1 2 3; do
    for path in $(grep -lsxzF -e "$MARK" /proc/[0-9]*/environ); do
        pid=${path#/proc/}
        kill -KILL "${pid%/environ}"
    done
done
"""


@contextlib.contextmanager
def reaping(variable: str, value: str) -> Iterator[None]:
    """Meanwhile, our death kills every process that was started with this variable. Its value must be unique."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT],
        env={"MARK": f"{variable}={value}", "PATH": os.environ.get("PATH", os.defpath)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as reaper:
        try:
            yield
        finally:
            reaper.kill()
