"""Counts the work of loading data, so that a search goes equally far on any machine, however busy.

The unit is about a second of one core.
"""

from __future__ import annotations

import sys
from typing import Any, Callable, Mapping

from ...events.data import VARIES

# What one search may take.
GLANCE = 3.0  # where sizes are alike or have a limit, and the end is out of reach
WHOLE = 12.0  # if that may reach the end
THOROUGH = 30.0  # where sizes vary

_ITEM, _CALL, _BYTE_MADE, _BYTE_READ = 30e-6, 1e-6, 0.5e-9, 20e-9
_BYTE_DECODED = 60e-9  # of a compressed picture
_DECODERS = ("_getdecoder", "imread", "imdecode", "decode_image", "decode_jpeg", "decode_png")
_PROFILED = 8  # items whose calls are counted; the rest are taken to make as many
_READ_EVERY = 16
_PILE = 20


class Search:
    """Whether this process measures samples and throws them away, so that integrations may spare it work."""

    is_running = False
    is_uniform = False  # those that were measured before have one size, and too many remain to decode them all


class WorkMeter:
    """The first item is left out, since it also imports modules and opens files."""

    def __init__(self) -> None:
        self._items = self._calls = self._made = self._read = self._read_before = 0
        self._decodes = False

    def load(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._items += 1
        if self._items == 2:
            self._read_before = _bytes_read()
        elif self._items % _READ_EVERY == 0:
            self._read = _bytes_read() - self._read_before
        if not 1 < self._items <= _PROFILED + 1:
            return function(*arguments)
        sys.setprofile(self._count)
        try:
            return function(*arguments)
        finally:
            sys.setprofile(None)

    def _count(self, frame: Any, event: str, argument: Any) -> None:
        self._calls += event.endswith("call")
        name = getattr(argument, "__name__", "") if event == "c_call" else frame.f_code.co_name
        self._decodes |= name in _DECODERS

    def add(self, size: int) -> None:
        """Count the bytes of what was loaded."""
        self._made += size

    @property
    def spent(self) -> float:
        calls = self._calls / max(min(self._items - 1, _PROFILED), 1)
        reading = self._read * (_BYTE_DECODED if self._decodes else _BYTE_READ)
        return self._items * (_ITEM + calls * _CALL) + self._made * _BYTE_MADE + reading


def _bytes_read() -> int:
    """What this process has read from files, in whole blocks, so that reading the figure does not change it."""
    try:
        with open("/proc/self/io", "rb") as file:
            return int(file.readline().split()[1]) >> 20 << 20
    except (OSError, ValueError, IndexError):
        return 0


def varies(counts: Mapping[int, int]) -> bool:
    """Whether sizes differ. `counts` tells how many items have each size."""
    return bool(counts) and max(counts) > min(counts) * VARIES


def is_truncated(counts: Mapping[int, int]) -> bool:
    """Whether many more items have the largest size than the next, as when longer ones are cut to a limit."""
    largest, following = (*sorted(counts, reverse=True)[:2], -1, -1)[:2]
    return counts.get(largest, 0) >= max(_PILE, 3 * counts.get(following, 0))
