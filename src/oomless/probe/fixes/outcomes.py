"""Records what became of a fix, once for each target and reason."""

from __future__ import annotations

import contextlib
import os

from ..channel import emit
from ..events.fixes import FixApplied, FixDeclined, FixFailed

_told: set[tuple[str, ...]] = set()


class PlanError(RuntimeError):
    """The job did something that a fix of its plan rules out."""


def applied(fix: str, target: str = "", size_bytes: int | None = None, detail: str = "") -> None:
    if _is_news("applied", fix, target, detail):
        emit(FixApplied(fix, target, size_bytes, detail))


def declined(fix: str, target: str, reason: str) -> None:
    if _is_news("declined", fix, target, reason):
        emit(FixDeclined(fix, target, reason))


def failure(fix: str, target: str, reason: str) -> PlanError:
    """The exception to raise. It is printed here too, because many scripts swallow exceptions."""
    message = f"oomless: {fix} cannot be applied to {target}: {reason}. Take it out of the plan and run again."
    if _is_news("failed", fix, target, reason):
        emit(FixFailed(fix, target, reason))
        with contextlib.suppress(OSError):
            os.write(2, f"{message}\n".encode(errors="replace"))
    return PlanError(message)


def _is_news(*outcome: str) -> bool:
    known = outcome in _told
    _told.add(outcome)
    return not known
