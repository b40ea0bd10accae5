"""The errors that users are meant to see."""

from __future__ import annotations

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
