"""Follows what a job does after it catches an out-of-memory error: process the data after all, or drop it."""

from __future__ import annotations

from types import FrameType
from typing import Any

from ..channel import emit
from ..compat.variables import local_variables
from ..events.base import Frame
from ..events.gpu import OomOutcome, OutOfMemory
from ..hooks import signals
from ..hooks.epochs import LoaderEpoch
from ..inspect import sites
from ..inspect.source import Handler, source_of
from . import Options, allocator, phases

_ALWAYS_RECORDED = 30


class Catch:
    """The user's `try` around a failing line, and how far the loop around that has come."""

    def __init__(self, frame: FrameType | None) -> None:
        self.site: Frame | None = None
        self.handler: Handler | None = None
        self._position: dict[tuple[str, int], Any] = {}
        for each in sites.frames(frame) if frame else ():
            source = source_of(each.f_code.co_filename) if sites.is_user(each.f_code.co_filename) else None
            self.handler = source.handlers.get(each.f_lineno) if source else None
            if source and self.handler:
                self.site = sites.locate(source.file, self.handler.line, each.f_code.co_name)
                self._position = dict(list(_loops_around(each).items())[:1])
                break

    def is_same_data(self) -> bool:
        """Whether the job went on with the data that failed.

        It is asked at the next backward pass of a job whose data comes from no DataLoader.
        """
        if self.handler is None or self.handler.tries_again:
            return True
        now = _loops_around(None)
        # A `while` loop has no position, so going round it again counts as moving on.
        return all(loop not in now or (at and now[loop] == at) for loop, at in self._position.items())


def _loops_around(frame: FrameType | None) -> dict[tuple[str, int], Any]:
    """The user's running loops, innermost first, each with a fingerprint of its variables."""
    found = {}
    for each in sites.frames(frame):
        source = source_of(each.f_code.co_filename) if sites.is_user(each.f_code.co_filename) else None
        for loop in reversed(source.loops_at.get(each.f_lineno, ())) if source else ():
            values = [local_variables(each).get(name) for name in loop.variables]
            found[loop.file, loop.line] = [value if isinstance(value, int) else id(value) for value in values]
    return found


class _Open:
    """An error whose data has been neither processed nor dropped."""

    def __init__(self, event: OutOfMemory, catch: Catch) -> None:
        self.event, self.catch = event, catch
        self.current = phases.latest_epoch()
        self.allocations = allocator.allocations()

    def ran_a_model_since(self) -> bool:
        return phases.ran_model(allocator.allocations() - self.allocations)


_open: _Open | None = None
_dropped = 0


def install(options: Options) -> None:
    signals.backward_done.connect(_on_backward)
    signals.batch_wanted.connect(_on_batch_wanted)
    signals.exiting.connect(_on_exit)


def is_recorded(number: int) -> bool:
    return number <= _ALWAYS_RECORDED or number & (number - 1) == 0


def follow(event: OutOfMemory, catch: Catch) -> None:
    global _open
    if _open and not _open.current and not _open.catch.is_same_data() and _open.catch.site == catch.site:
        _settle(recovered=False)
    _open = _Open(event, catch)


def forget() -> None:
    """Stop following the open error, since the job never saw it."""
    global _open
    _open = None


def _on_backward() -> None:
    if _open:
        _settle(recovered=_open.current is not None or _open.catch.is_same_data())


def _on_batch_wanted(wanted: LoaderEpoch) -> None:
    """Settle an open error when the job asks for a batch.

    A search for the batch size gives up its pass and starts another, whose first backward settles the matter.
    """
    if _open is None:
        return
    if wanted is _open.current:
        _settle(recovered=_open.event.phase == "validation" and _open.ran_a_model_since())
    elif _open.event.phase == "validation" and wanted.batches and _open.ran_a_model_since():
        _settle(recovered=True)


def _on_exit() -> None:
    handler = _open.catch.handler if _open else None
    if _open and handler and not _open.current and not phases.counts.crashed:
        found_a_limit = handler.searches and (phases.counts.backwards > 0 or _open.event.phase == "validation")
        _settle(recovered=found_a_limit or (handler.tries_again and _open.ran_a_model_since()))


def _settle(recovered: bool) -> None:
    global _open, _dropped
    if _open:
        _dropped += not recovered
        if is_recorded(_open.event.number) or (not recovered and _dropped == 1):
            if not is_recorded(_open.event.number):
                emit(_open.event)
            emit(OomOutcome(_open.event.number, recovered, _dropped))
    _open = None
