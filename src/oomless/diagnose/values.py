"""What the synthetic values mean for its verdict."""

from __future__ import annotations

import math
import re

from ..probe.events.base import Frame, user_frame
from ..probe.events.process import Crash
from ..probe.events.training import OptimizerBuilt, Progress
from ..probe.events.values import (
    GenerationProlonged,
    InventedExit,
    InventedLines,
    InventedRead,
    NotComputed,
    ShapeInvented,
)
from ..record.model import Record
from .crashes import fatal_crashes, lost_a_peer
from .gaps import gap
from .incident import format_location
from .model import Gap, SyntheticShape

_CHECK_LINES = 12  # how far below a library's read its `raise` may stand
_ARITHMETIC = ("ZeroDivisionError", "OverflowError", "FloatingPointError", "ValueError", "IndexError")
_ABOUT_SHAPES = re.compile(r"shape|size|dimension|empty|numel|out of (range|bounds)|elements", re.IGNORECASE)
_ONE_LINE = re.compile(r"\s+")


def invented_shapes(record: Record) -> list[SyntheticShape]:
    """The largest result of each operator at each line, largest first."""
    largest: dict[tuple[str, str | None, int | None], SyntheticShape] = {}
    for event in sorted(record.of(ShapeInvented), key=lambda event: -math.prod(event.shape)):
        shape = SyntheticShape(event.operator.rpartition("::")[2], event.shape)
        if site := event.site or event.inner:
            shape.file, shape.line, shape.source = site.file, site.line, site.source
        largest.setdefault((shape.operator, shape.file, shape.line), shape)
    return list(largest.values())


def synthetic_crash(record: Record, crash: Crash) -> Gap | None:
    """A gap, if synthetic values led to the exception, which then may say nothing about the job."""
    ways = _failed_check, _failed_use, _failed_shape, _missed_branch, _lost_every_batch
    frame = next(filter(None, (way(record, crash) for way in ways)), None)
    if frame is None:
        return None
    return gap("synthetic_crash", frame, error=crash.type)


def synthetic_errors(record: Record) -> list[Gap]:
    """Why the exception or exit status that ended the job may say nothing about it."""
    for crash in sorted(fatal_crashes(record), key=lost_a_peer)[:1]:
        reason = synthetic_crash(record, crash)
        return [reason] if reason else []
    return [_about_exit(event) for event in record.of(InventedExit) if event.kind in ("exit", "raise")][:1]


def value_gaps(record: Record) -> list[Gap]:
    """Why the rehearsal may not have done what a real run does."""
    found = [*map(_about_exit, record.of(InventedExit)), *map(_about_operator, record.of(NotComputed))]
    return list(dict.fromkeys(found))


def generation_notes(record: Record) -> list[str]:
    return [
        f"Generation at {format_location(each.site)} is taken to reach its configured length."
        for each in record.of(GenerationProlonged)[:1]
    ]


def _about_exit(event: InventedExit) -> Gap:
    what = {
        "exit": "The job exited",
        "raise": "The job raised an exception",
        **dict.fromkeys(("break", "return", "while"), "A loop ended early"),
    }.get(event.kind, f"{event.kind} stopped training")
    test = f" (`{event.condition.source}` at {format_location(event.condition)})" if event.condition else ""
    return gap("synthetic_exit", event.site, what=what, test=test)


def _about_operator(event: NotComputed) -> Gap:
    reason = _ONE_LINE.sub(" ", event.reason).rstrip(". ")
    return gap("not_computed", event.site, operator=event.operator, reason=reason)


def _same_line(first: Frame, second: Frame | None) -> bool:
    return second is not None and (first.file, first.line) == (second.file, second.line)


def _failed_check(record: Record, crash: Crash) -> Frame | None:
    """Find an `assert` or a `raise` that tested synthetic values, in the user's code or a library's."""
    if not crash.stack:
        return None
    top = crash.stack[0]
    if any(event.kind == "raise" and _same_line(top, event.site) for event in record.of(InventedExit)):
        return top
    if top.user:
        asserted = any(lines.file == top.file and top.line in lines.asserts for lines in record.of(InventedLines))
        return top if asserted and crash.type == "AssertionError" else None
    for read in record.of(InventedRead):
        near = read.inner.file == top.file and 0 <= top.line - read.inner.line <= _CHECK_LINES
        if near and read.inner.function == top.function and top.source.startswith(("raise", "assert")):
            return top
    return None


def _failed_use(record: Record, crash: Crash) -> Frame | None:
    frame = user_frame(crash.stack)
    if frame is None or crash.type not in _ARITHMETIC:
        return None
    # A call such as `trainer.train()` reads synthetic values, and does much else.
    if any(_same_line(frame, read.site) and not read.inner.user for read in record.of(InventedRead)):
        return None
    used = any(lines.file == frame.file and frame.line in lines.uses for lines in record.of(InventedLines))
    return frame if used else None


def _missed_branch(record: Record, crash: Crash) -> Frame | None:
    """Find a branch that synthetic values kept from running, such as `if accuracy > best`, which saves a model."""
    frame = user_frame(crash.stack)
    for lines in record.of(InventedLines) if frame else ():
        unset = crash.type in ("NameError", "UnboundLocalError") and any(f"'{n}'" in crash.message for n in lines.names)
        unsaved = crash.type == "FileNotFoundError" and lines.saves and frame and "load" in frame.source
        if unset or unsaved:
            return frame
    return None


def _lost_every_batch(record: Record, crash: Crash) -> Frame | None:
    """Find an `except` around synthetic values that may have swallowed each step, so that later code lacks results."""
    done = [each for each in record.of(Progress) if each.process == crash.process]
    handlers = [read.caught_at for read in record.of(InventedRead) if read.caught_at]
    is_untrained = bool(done and record.of(OptimizerBuilt)) and done[-1].batches > 1 and not done[-1].backwards
    return user_frame(crash.stack) if handlers and is_untrained else None


def _failed_shape(record: Record, crash: Crash) -> Frame | None:
    """Find the line that made a synthetic shape, if an error about shapes came further down in its function."""
    if not _ABOUT_SHAPES.search(crash.message):
        return None
    innermost = [*crash.stack[:2], *[frame for frame in crash.stack if frame.user][:1]]
    for event in record.of(ShapeInvented):
        for frame in innermost:
            made = event.inner
            if made and (made.file, made.function) == (frame.file, frame.function) and made.line <= frame.line:
                return frame
    return None
