"""Runs a rehearsal in a process of its own.

Supervising a job means handling signals, adopting orphans and killing all descendants. None of that may happen to a
caller of the API, which may be a thread of a test run or a notebook's kernel.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

from ..diagnose.attempts import was_stopped_by_user
from ..diagnose.crashes import describe_status
from ..errors import UserError, disk_full, is_disk_full
from ..record.model import Record
from ..record.reader import read_record
from .config import RehearsalConfig
from .progress import OnProgress, ProgressMonitor, Status

# It imports as the caller does, and not from the current folder, where `random.py` may be the user's.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"
_DONE = "done"


def rehearse(config: RehearsalConfig, folder: Path, on_progress: OnProgress | None = None) -> Record:
    """Rehearse into `folder`, replacing any record there.

    KeyboardInterrupt ends the job. Where the job had started, the record says so, and is returned.
    """
    command = [sys.executable, "-c", _PROGRAM, *map(os.path.abspath, sys.path)]
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as errors:
        pickle.dump((config, folder.absolute(), os.getpid()), request)
        request.seek(0)
        with subprocess.Popen(
            command, stdin=request, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
        ) as child:
            try:
                ending = _follow(child, on_progress)
            except BaseException as error:
                child.terminate()
                child.communicate()
                record = read_record(folder) if isinstance(error, KeyboardInterrupt) and not child.returncode else None
                if record is None or not was_stopped_by_user(record):
                    raise
                return record
        if ending != _DONE:
            raise ending or _lost(child.returncode, errors)
    return read_record(folder)


def _follow(child: subprocess.Popen[bytes], on_progress: OnProgress | None) -> Any:
    """Pass the child's progress on, and return its last message: _DONE, a UserError, or None if it sent neither."""
    assert child.stdout is not None
    while True:
        try:
            message = pickle.load(child.stdout)
        except (EOFError, pickle.UnpicklingError):
            return None
        if not isinstance(message, Status):
            return message
        if on_progress:
            on_progress(message)


def _lost(status: int, errors: IO[bytes]) -> UserError:
    errors.seek(0)
    said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    return UserError(
        f"The process that supervises the rehearsal ended with {describe_status(status)}. {said}".rstrip(),
        "If the machine's RAM or disk is full, free some and try again. Otherwise this is a fault in oomless.",
    )


def main() -> None:
    """The child's side. It ends the job and cleans up when it is terminated, or when its parent dies."""
    from ..launch.interrupts import interruptible
    from ..launch.tree import die_with_parent
    from .retries import run_attempts

    config, folder, parent = pickle.load(sys.stdin.buffer)
    for number in (signal.SIGCHLD, signal.SIGTERM):  # the caller may ignore or block them
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    die_with_parent(signal.SIGTERM)
    if os.getppid() != parent:
        return
    os.chdir(config.cwd)
    os.environ.clear()
    os.environ.update(config.environment)
    try:
        with interruptible():
            run_attempts(config, folder, ProgressMonitor(_send))
        _send(_DONE)
    except UserError as error:
        _send(error)
        sys.exit(2)
    except OSError as error:
        if not is_disk_full(error):
            raise
        _send(disk_full(error, folder))
        sys.exit(2)


def _send(message: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), pickle.dumps(message))
