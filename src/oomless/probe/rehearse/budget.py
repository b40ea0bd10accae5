"""What a shortened rehearsal may spend, counted in work from the first batch or backward pass.

Work is in nominal seconds: what the calls, statements and allocations so far take on an idle, ordinary machine. So a
busy machine makes the same decisions. The clock counts only once it is far ahead of that.
"""

from __future__ import annotations

import time

from .. import overhead
from ..settings import Settings

CYCLE = 4  # batches of unlike shapes that are kept, and served in turn
_CALL, _STATEMENT, _ALLOCATION, _TERM = 2e-6, 4e-5, 3e-5, 4e-8  # nominal seconds
_CAPTURE, _BYTE = 4e-5, 5e-10
_SLOWEST = 1.25  # times the planned seconds, after which they count as spent however little was done


class _Work:
    calls = statements = allocations = 0
    captured = computed = 0  # operators whose values are noted, and the bytes of those that are worked out
    reads = 0  # of values on a GPU
    terms = 0  # that forecasts have evaluated


done = _Work()
settings = Settings()
_start: tuple[float, float] | None = None


def work() -> float:
    values = done.captured * _CAPTURE + done.computed * _BYTE
    return tracing() + done.allocations * _ALLOCATION + values


def tracing() -> float:
    """The part of the work that goes on following the job's Python."""
    return done.calls * _CALL + done.statements * _STATEMENT + done.terms * _TERM


def cuts_inner_loops() -> bool:
    """Whether loops inside a model's call, such as those over tokens, may be shortened."""
    return not settings.full and settings.skip_mode == "all" and settings.values == "small"


def start() -> None:
    global _start
    _start = _start or (time.monotonic() - overhead.seconds, work())


def share(fraction: float) -> float:
    """That fraction of the planned time, in seconds."""
    return settings.seconds * fraction


def elapsed() -> float:
    """By the clock, without the probe's own long work."""
    return 0.0 if _start is None else time.monotonic() - overhead.seconds - _start[0]


def spent() -> float:
    """The fraction of the planned time that has gone."""
    return 0.0 if _start is None else max(work() - _start[1], elapsed() / _SLOWEST) / settings.seconds
