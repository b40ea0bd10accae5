"""Compares GPUs for one job, and makes one report of their reports."""

from __future__ import annotations

import copy
import dataclasses
import math
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..diagnose.gpu_summary import fullest_gpu
from ..diagnose.model import Comparison, Report
from ..diagnose.variants import used_bytes
from ..record import layout
from ..record.folder import clear_record, mark_as_record
from ..rehearse.config import RehearsalConfig
from ..rehearse.progress import OnProgress
from ..report.files import write_report
from ..virtual.spec import format_spec, parse_spec
from .rehearsals import Candidate, Rehearsals

_COUNT = "{gpus}"
_ORDER = {"ok": 0, "unsure": 1, "fails": 2}


def compare_gpus(
    config: RehearsalConfig, specs: Sequence[str], prices: Mapping[str, float], folder: Path, on_progress: OnProgress
) -> tuple[Report, bool]:
    """Return the report, and whether the user cut the comparison short."""
    mark_as_record(folder)
    clear_record(folder)
    machines = {spec: format_spec(gpu.name for gpu in parse_spec(spec)) for spec in specs}
    was_stopped = False
    with tempfile.TemporaryDirectory(prefix="oomless-") as shared:
        config = dataclasses.replace(config, shared_folder=Path(shared), watches_capacity=True)
        candidates = {name: _candidate(config, name, folder) for name in machines.values()}
        try:
            Rehearsals(list(candidates.values()), on_progress).run()
        except KeyboardInterrupt:
            was_stopped = True
            if not any(each.report for each in candidates.values()):
                raise
    for each in candidates.values():
        if each.report:
            write_report(each.report, each.folder)
    rows = [_row(spec, candidates[name].report, prices.get(spec)) for spec, name in machines.items()]
    return _combined(rows, {spec: candidates[name].report for spec, name in machines.items()}), was_stopped


def _candidate(config: RehearsalConfig, spec: str, folder: Path) -> Candidate:
    count = str(len(parse_spec(spec)))
    command, then = ([word.replace(_COUNT, count) for word in words or ()] for words in (config.command, config.then))
    own = dataclasses.replace(config, spec=spec, command=command, then=then or None)
    return Candidate(spec, own, folder / layout.COMPARED / re.sub(r"[^\w.,@-]", "x", spec)[:200])


def _row(spec: str, report: Report | None, price: float | None) -> Comparison:
    if report is None:
        return Comparison(spec, "unsure", "The comparison was interrupted before it came to this one")
    row = Comparison(spec, report.verdict, report.headline, time=report.time, record=str(report.folder))
    needy = max(report.gpus, key=lambda gpu: gpu.needed_bytes or 0)
    if needy.needed_bytes:
        row.needed_bytes, row.needed_is_lower_bound = needy.needed_bytes, needy.needed_is_lower_bound
    elif fullest := fullest_gpu(report.gpus):
        needy, row.needed_bytes, row.needed_is_lower_bound = fullest, used_bytes(fullest), report.failure is not None
    row.capacity_bytes = needy.capacity_bytes
    if report.time:
        row.step_seconds, row.total_seconds = report.time.step_seconds, report.time.total_seconds
    if price is not None and row.total_seconds is not None:
        row.cost = price * row.total_seconds / 3600
    return row


def _combined(rows: list[Comparison], reports: Mapping[str, Report | None]) -> Report:
    """The report of the best row, with the table: the cheapest that fits, or else the smallest."""

    def rank(row: Comparison) -> tuple[float, ...]:
        size = (row.capacity_bytes or 0) * len(parse_spec(row.gpu))
        return (
            _ORDER[row.verdict],
            math.inf if row.cost is None else row.cost,
            -size if row.verdict == "fails" else size,
        )

    best = min((row for row in rows if reports[row.gpu]), key=rank)
    report = copy.copy(reports[best.gpu])
    assert report is not None
    report.origin, report.comparison, report.headline = "compare", rows, _headline(rows, best)
    return report


def _headline(rows: list[Comparison], best: Comparison) -> str:
    fitting = [row for row in rows if row.verdict == "ok"]
    if not fitting:
        return (
            "Fits on none of these"
            if all(row.verdict == "fails" for row in rows)
            else "Cannot tell whether it fits on any of these"
        )
    if len(fitting) == 1:
        return f"Fits on {best.gpu}" + " alone" * (len(rows) > 1)
    fastest = min(fitting, key=lambda row: row.total_seconds or row.step_seconds or math.inf)
    claims = [f"{best.gpu} is the {'smallest' if best.cost is None else 'cheapest'}"]
    if fastest.step_seconds and any((row.step_seconds or 0) > fastest.step_seconds * 1.05 for row in fitting):
        claims.append("the fastest" if fastest is best else f"{fastest.gpu} the fastest")
    return f"Fits on {len(fitting)} of {len(rows)}: {' and '.join(claims)}"
