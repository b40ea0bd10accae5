"""Something that went wrong, as one family of events shows it."""

from __future__ import annotations

from dataclasses import dataclass

from ..probe.events.base import Frame, user_frame
from ..record.model import Record
from .model import Failure


@dataclass
class Incident:
    time: float
    failure: Failure
    headline: str
    process: tuple[str, int] | None = None
    certain: bool = False  # shortening the job cannot have caused it


def set_location(failure: Failure, stack: list[Frame]) -> Failure:
    """Point the failure at the user's line in the stack."""
    if frame := user_frame(stack):
        failure.file, failure.line, failure.source = frame.file, frame.line, frame.source
    return failure


def format_location(frame: Frame | None) -> str:
    return f"{frame.file.rpartition('/')[2]}:{frame.line}" if frame else "an unknown line"


def by_mode(record: Record, foreseen: str, happened: str) -> str:
    """Choose the words for a rehearsal, which tells what will happen, or for a real run, which tells what did."""
    return foreseen if record.job.rehearsal else happened


def as_clause(sentence: str) -> str:
    """The sentence, made to stand inside another."""
    return sentence[:1].lower() + sentence[1:]
