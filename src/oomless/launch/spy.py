"""Reads another process's stacks from outside with py-spy, which needs the right to trace it."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sysconfig
from typing import Any

from ..probe.events.base import Frame
from .stacks import locate

_SECONDS = 10
_TRIES = 3  # without a pause, a stack may change while it is read

SpiedThread = list[dict[str, Any]]  # py-spy's frames, innermost first


def spy(pid: int, with_locals: bool = False) -> list[SpiedThread]:
    """The threads of a process, the main one first. Empty where they cannot be read.

    The process notices nothing, unless locals are wanted: it is paused while those are read.
    """
    program = shutil.which("py-spy", path=f"{sysconfig.get_path('scripts')}:{os.environ.get('PATH', '')}")
    command = [str(program), "dump", "--json", "--pid", str(pid), "--locals" if with_locals else "--nonblocking"]
    for _ in range(_TRIES if program else 0):
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
            threads = json.loads(done.stdout)
        except (OSError, subprocess.TimeoutExpired):
            break
        except ValueError:
            continue
        threads.reverse()  # the oldest first, for Pythons that keep no thread ids
        threads.sort(key=lambda thread: thread.get("os_thread_id") != pid)
        return [
            [{**frame, "name": frame["name"].rpartition(".")[2]} for frame in thread["frames"]]  # less its class
            for thread in threads
        ]
    return []


def stacks_of(threads: list[SpiedThread], folder: str) -> list[list[Frame]]:
    stacks = (locate([(each["filename"], each["line"], each["name"]) for each in frames], folder) for frames in threads)
    return list(filter(None, stacks))
