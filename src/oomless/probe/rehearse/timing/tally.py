"""How often the real job would have done each thing: what has run, and what a rehearsal left out."""

from __future__ import annotations

import collections
import contextlib
from typing import Any, Hashable, Iterator, Mapping

Counts = Mapping[Hashable, float]

# Keys are stretches, and ("batch", loader) and ("epoch", loader) with the loader's number.
total: Any = collections.Counter()
_segment: Any = collections.Counter()  # since the last head of a major loop


class _Latest:
    stretch: Hashable = None


latest = _Latest()


def add(key: Hashable, count: float = 1) -> None:
    total[key] += count
    _segment[key] += count


def end_segment() -> Counts:
    counts = dict(_segment)
    _segment.clear()
    return counts


def leave_out(counts: Counts, times: float) -> None:
    """Count iterations of a major loop that do not run."""
    for key, count in counts.items():
        total[key] += count * times


def repeat_latest(times: int) -> None:
    """Count calls of a model that a library's own loop does not make."""
    if latest.stretch is not None:
        add(latest.stretch, times)


@contextlib.contextmanager
def standing_for(ran: int, real: int) -> Iterator[None]:
    """A context in which a library's loop takes `ran` steps in place of `real`."""
    before = total.copy()
    yield
    for key, count in (total - before).items():
        if count >= ran - 1:
            add(key, count * (real - ran) / ran)
