"""The errors that users are meant to see."""

from __future__ import annotations

import errno
from pathlib import Path
from typing import Any


class UserError(Exception):
    """Bad input or set-up. The command prints the cause and the next step, with no traceback, and exits with 2."""

    def __init__(self, cause: str, next_step: str) -> None:
        super().__init__(f"{cause} {next_step}")
        self.cause = cause
        self.next_step = next_step

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.next_step)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a rehearsal. `report` is what it had shown by then."""

    def __init__(self, report: Any) -> None:
        super().__init__()
        self.report = report


def missing_part(part: str, built: Path) -> UserError:
    """The error for a C part that was not compiled into `built`. The install leaves the reason there."""
    try:
        reason = f" {(built / 'not-built.txt').read_text(errors='replace').strip()}"
    except OSError:
        reason = ""
    return UserError(
        f"This copy of oomless lacks its compiled {part}, so it cannot rehearse.{reason}",
        "Install a C compiler, and then oomless again, with pip's --force-reinstall --no-cache-dir. "
        "`oomless run` and `oomless explain` work as they are.",
    )


def is_disk_full(error: BaseException | None) -> bool:
    """Whether the error, or any of those that a copy of a folder has gathered, is for lack of room."""
    signs = [f"[Errno {number}]" for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
    return any(sign in str(error) for sign in [*signs, "No usable temporary directory"])


def disk_full(error: OSError, folder: Path | None) -> UserError:
    where = error.filename or f"{folder or 'the record'} or the temporary folder"
    return UserError(
        f"There is no room on the disk of {where}.", "Free some space, or choose other folders with --out and TMPDIR."
    )
