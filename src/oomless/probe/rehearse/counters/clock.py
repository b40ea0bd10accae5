"""The job's clock as a counter. It is moved on by moving the times that the job has stored back."""

from __future__ import annotations

import datetime
import operator
import time
from typing import Any, Callable, Sequence

from .slots import Slot
from .terms import CLOCK, Timed, Value, is_number

_LONGEST = 400 * 86400.0  # seconds
_COMPARISONS = (operator.sub, operator.lt, operator.le, operator.gt, operator.ge)
_SECONDS = (time.time, time.monotonic, time.perf_counter, time.process_time)
_NANOSECONDS = (time.time_ns, time.monotonic_ns, time.perf_counter_ns)
_OF_CLOCK = frozenset([CLOCK])


def read(function: Any, arguments: Sequence[Value]) -> Value | None:
    """The time that a call gives, or None if the function is no clock."""
    if any(function is each for each in (*_SECONDS, *_NANOSECONDS)):
        now = function()
    elif getattr(function, "__self__", None) is datetime.datetime and function.__name__ in ("now", "utcnow", "today"):
        now = function(*(each.real for each in arguments if isinstance(each.real, datetime.tzinfo)))
    else:
        return None
    return Value(now, doubts=_OF_CLOCK, timed=Timed(lambda seconds: _later(now, seconds), is_absolute=True))


def _later(moment: Any, seconds: float) -> Any:
    if isinstance(moment, datetime.datetime):
        return moment + datetime.timedelta(seconds=seconds)
    return moment + (int(seconds * 1e9) if moment > 1e12 else seconds)


def combine(function: Callable[..., Any], operands: Sequence[Value]) -> Timed | None:
    """How the result of a function follows the clock, if an operand does."""
    timed = [each.timed for each in operands if each.timed]
    if not timed:
        return None
    parts = [each.timed.after if each.timed else (lambda _, real=each.real: real) for each in operands]
    is_absolute = sum(each.is_absolute for each in timed) == 1
    timestamps = tuple(slot for each in timed for slot in each.timestamps)
    stored = [each.owner for each in operands if not each.timed and each.owner and _is_time(each.real, operands)]
    if is_absolute and function in _COMPARISONS and stored:
        is_absolute, timestamps = False, (*timestamps, *stored)
    return Timed(lambda seconds: function(*(part(seconds) for part in parts)), is_absolute, timestamps)


def _is_time(real: Any, operands: Sequence[Value]) -> bool:
    """Whether a value that meets the clock's is a time too, and not a duration."""
    now = next(each.real for each in operands if each.timed)
    return isinstance(real, datetime.datetime) or (is_number(real) and is_number(now) and real > now / 2)


def stored_time_among(operands: Sequence[Value]) -> Slot | None:
    """The slot to move for a sum such as `last + interval`, should that turn out to be a time."""
    moments = [each for each in operands if isinstance(each.real, datetime.datetime)]
    numbers = sorted((each for each in operands if is_number(each.real)), key=lambda each: -each.real)
    return (moments or numbers)[0].owner if moments or numbers else None


def seconds_until_it_turns(timed: Timed) -> float | None:
    """After how long a test on the clock has the other outcome."""
    if not timed.timestamps:
        return None
    now, seconds = bool(timed.after(0)), 0.01
    while seconds < _LONGEST:
        if bool(timed.after(seconds)) != now:
            return seconds
        seconds *= 1.05
    return None


def move_on(timestamps: Sequence[Slot], seconds: float) -> None:
    for slot in set(timestamps):
        moment = slot.get()
        if (is_number(moment) or isinstance(moment, datetime.datetime)) and slot.is_settable():
            slot.set(_later(moment, -seconds))
