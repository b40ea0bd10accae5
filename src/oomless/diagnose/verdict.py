"""The only writer of a report's verdict."""

from __future__ import annotations

from collections.abc import Iterable

from .gaps import Effect, effect_of
from .model import Gap, Report


def conclude(report: Report, gaps: Iterable[Gap] = ()) -> Report:
    """Add the gaps to the report, and derive its verdict from its failure and all its gaps.

    It fails if it has a failure that no gap excuses. It is ok only if it has no failure, and no gap blocks that.
    """
    report.gaps = list(dict.fromkeys([*report.gaps, *gaps]))
    unseen = [gap for gap in report.gaps if effect_of(gap) is Effect.UNSEEN]
    blocking = [gap for gap in report.gaps if gap.blocks_ok and not (report.failure and gap in unseen)]
    if report.failure and not any(effect_of(gap) is Effect.EXCUSE for gap in blocking):
        report.verdict, blocking = "fails", []
    else:
        report.verdict = "unsure" if blocking else "ok"
    report.unsure_because = [gap.summary for gap in blocking]
    report.not_reached = [gap.summary for gap in unseen]
    return report
