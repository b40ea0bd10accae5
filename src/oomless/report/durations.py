"""Phrases about time, and the tables of `compare` and `fit`."""

from __future__ import annotations

from ..diagnose.model import Comparison, Option, Time
from ..sizes import format_size

_UNITS = ((48 * 3600, 86400, "days"), (100 * 60, 3600, "h"), (100, 60, "min"), (1, 1, "s"), (0, 1e-3, "ms"))
_BOUNDS = {"gpu": "the GPU", "loader": "the loader", "python": "Python", "communication": "communication"}
_MOST_WORKERS = 64
_NOTABLE = 0.1  # as a share


def _in_unit(seconds: float, like: float) -> tuple[str, str]:
    """Two digits, which is more than is known."""
    _, size, unit = next(each for each in _UNITS if like >= each[0])
    number = float(f"{seconds / size:.2g}")
    return f"{number:,.0f}" if number >= 10 else f"{number:g}", unit


def duration(seconds: float) -> str:
    return " ".join(_in_unit(seconds, seconds))


def with_range(seconds: float, low: float | None, high: float | None) -> str:
    ends = (_in_unit(end or 0, seconds)[0] for end in (low, high))
    return f"{duration(seconds)} ({' to '.join(ends)})"


def time_lines(time: Time) -> list[str]:
    lines = [f"About {with_range(time.step_seconds, time.low, time.high)} a step, bound by {_BOUNDS[time.bound_by]}"]
    if time.total_seconds:
        total = f"About {with_range(time.total_seconds, time.total_low, time.total_high)} for all {time.steps:,} steps"
        validation = time.validation_seconds or 0
        lines.append(total + f", with {duration(validation)} of validation" * (validation > time.total_seconds / 100))
    if time.data_wait >= _NOTABLE and time.workers_to_feed:
        count = time.workers_to_feed
        cure = (
            f"{count} worker{'s' * (count > 1)} would feed it" if count <= _MOST_WORKERS else "loading must get cheaper"
        )
        lines.append(f"It waits for data {time.data_wait:.0%} of the time with num_workers={time.workers}; {cure}")
    if time.opaque_share >= _NOTABLE:
        lines.append(f"{time.opaque_share:.0%} of its kernels are opaque, as Triton's are, which widens the range")
    return lines


def comparison_table(rows: list[Comparison]) -> list[list[str]]:
    """The headings and a line for each row, without the columns that are empty throughout."""
    table = [["GPU", "Verdict", "Needs", "Of", "Step", "Total", "Bound by", "Cost"], *map(_cells, rows)]
    return [
        list(line) for line in zip(*(column for column in zip(*table, strict=True) if any(column[1:])), strict=True)
    ]


def options_table(options: list[Option]) -> list[list[str]]:
    """The headings and a line for each option. There is none for a single option that is the plan."""
    rows = [
        [
            each.verdict,
            "≥ " * (each.verdict == "fails") + format_size(each.peak_bytes) if each.peak_bytes else "",
            f"{each.slowdown:.2f}×" if each.slowdown else "",
            "same" if each.same_results else "change",
            each.summary + " (the plan)" * each.chosen,
        ]
        for each in options
    ]
    return [["Verdict", "Peak", "Time", "Results", "Option"], *rows] if not all(each.chosen for each in options) else []


def _cells(row: Comparison) -> list[str]:
    time = row.time
    return [
        row.gpu,
        row.verdict,
        "≥ " * row.needed_is_lower_bound + format_size(row.needed_bytes) if row.needed_bytes else "",
        format_size(row.capacity_bytes) if row.capacity_bytes else "",
        duration(time.step_seconds) if time else "",
        with_range(time.total_seconds, time.total_low, time.total_high) if time and time.total_seconds else "",
        time.bound_by if time else "",
        "" if row.cost is None else f"{row.cost:,.2f}",
    ]
