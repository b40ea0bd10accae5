"""Compares predicted step times with those that were measured on real GPUs, and fits the model's constants.

Usage: python benchmarks/accuracy/times.py [--records DIR] [--rows PATTERN]

Each workload of published/times.json is rehearsed once, and timed for the GPU of each of its rows. The "close" rows are
then predicted with constants that were fitted without the row's family of models. The other rows are never fitted to.
The exit status is 1 if the held-out errors miss their targets.
"""

from __future__ import annotations

import argparse
import copy
import dataclasses
import json
import math
import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy

import oomless
from oomless.diagnose.model import Time
from oomless.diagnose.timing import estimate_time
from oomless.diagnose.timing.operators import CONSTANTS, Constants
from oomless.probe.events.job import JobStarted
from oomless.record.model import Record
from oomless.record.reader import read_record
from oomless.virtual.spec import parse_spec

PUBLISHED = Path(__file__).resolve().parent / "published"
MEDIAN, NEAR, MOST = 0.12, 0.3, 0.8
# What is fitted, and where each constant starts: a round figure of how such kernels are known to do. The fit is pulled
# towards these, since some constants have few rows. A number is a compute capability.
PRIORS = {
    **{("plain", capability): share for capability, share in {70: 0.9, 80: 0.95, 86: 0.6, 90: 0.75}.items()},
    ("capped", None): 0.95,
    ("tf32", None): 0.75,
    ("low_power", None): 0.6,
    ("idle_waves", None): 0.25,
    ("convolution", None): 0.85,
    ("grouped", None): 0.2,
    ("index_flops", None): 100,
    ("memory", None): 0.9,
    ("reduction_passes", None): 1.3,
    ("transposing_passes", None): 2,
    ("host_seconds", None): 15e-6,
}
PULL = 0.25  # a constant that is off by some factor weighs as a row that is off by this power of it
MOST_SHARE = 1.0


class Row(NamedTuple):
    name: str
    family: str
    is_close: bool
    seconds: float
    record: Record

    def predict(self, constants: Constants) -> Time:
        time = estimate_time(self.record, constants)
        assert time is not None, f"{self.name} has no estimate"
        return time


def load(row: dict[str, Any], records: Path) -> Row:
    folder = records / "-".join(row["args"])
    if not (folder / "report.json").exists():
        command = [sys.executable, PUBLISHED / "workloads.py", *row["args"]]
        oomless.check(command, row["gpu"], full=True, first_failure=True, out=folder)
    events = read_record(folder).events
    job = copy.copy(next(each for each in events if isinstance(each, JobStarted)))
    job.cards = [gpu.card for gpu in parse_spec(row.get("measured_on", row["gpu"]))]
    record = Record([job, *(each for each in events if not isinstance(each, JobStarted))])
    workload, model = row["args"][:2]
    family = workload if workload == "course_lm" else re.sub(r"[\d_].*", "", model)
    return Row(row["id"], family, row["rebuild"] == "close", row["step_seconds"], record)


def with_values(values: list[float]) -> Constants:
    changes: dict[str, Any] = {"plain": dict(CONSTANTS.plain)}
    for (name, capability), value in zip(PRIORS, values, strict=True):
        changes[name] = value if capability is None else {**changes[name], capability: value}
    return dataclasses.replace(CONSTANTS, **changes)


def fit(rows: list[Row]) -> Constants:
    """Least squares over logarithms, by damped Gauss-Newton steps."""
    logs = start = numpy.log(list(PRIORS.values()))
    highest = [math.log(MOST_SHARE) if 0.1 < value < 1 else math.inf for value in PRIORS.values()]

    def residuals(logs: Any) -> Any:
        constants = with_values(list(numpy.exp(logs)))
        errors = [math.log(row.predict(constants).step_seconds / row.seconds) for row in rows]
        return numpy.concatenate([errors, PULL * (logs - start)])

    for _ in range(8):
        now = residuals(logs)
        slopes = numpy.array([(residuals(logs + nudge) - now) / 1e-4 for nudge in numpy.eye(len(logs)) * 1e-4]).T
        slopes[: len(rows), (logs >= highest) & (now @ slopes < 0)] = 0  # those that press on their bound stay there
        logs = numpy.minimum(logs - 0.7 * numpy.linalg.lstsq(slopes, now)[0], highest)
    return with_values([float(f"{each:.2g}") for each in numpy.exp(logs)])


def summarise(title: str, results: list[tuple[Row, Time]]) -> bool:
    if not results:
        return True
    errors = [abs(time.step_seconds / row.seconds - 1) for row, time in results]
    near = statistics.fmean(error <= NEAR for error in errors)
    held = statistics.fmean(time.low <= row.seconds <= time.high for row, time in results)
    median = statistics.median(errors)
    print(f"| {title} | {len(results)} | {median:.1%} | {near:.0%} | {held:.0%} | {max(errors):.0%} |")
    return median <= MEDIAN and min(near, held) >= MOST


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--records", type=Path, metavar="DIR", help="keep the rehearsals here, and reuse those there")
    parser.add_argument("--rows", default="", metavar="PATTERN", help="only rows whose id matches this expression")
    options = parser.parse_args()
    published = json.loads((PUBLISHED / "times.json").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        rows = [load(row, options.records or Path(scratch)) for row in published if re.search(options.rows, row["id"])]
    close = [row for row in rows if row.is_close]
    without = {family: fit([row for row in close if row.family != family]) for family in {row.family for row in close}}
    results = [(row, row.predict(without[row.family] if row.is_close else CONSTANTS)) for row in rows]
    print("| Row | Real, ms | Predicted, ms | Range | Error | Bound by |\n|---|--:|--:|--:|--:|---|")
    for row, time in results:
        figures = (
            f"{row.seconds * 1e3:.0f} | {time.step_seconds * 1e3:.0f} | {time.low * 1e3:.0f}-{time.high * 1e3:.0f}"
        )
        print(f"| {row.name} | {figures} | {time.step_seconds / row.seconds - 1:+.0%} | {time.bound_by} |")
    print(f"\n| Rows | Count | Median error | Within {NEAR:.0%} | In the range | Worst |\n|---|--:|--:|--:|--:|--:|")
    is_met = summarise("Close, each family left out", [each for each in results if each[0].is_close])
    summarise("Close, with the constants in the source", [(row, row.predict(CONSTANTS)) for row in close])
    summarise("Approximate", [each for each in results if not each[0].is_close])
    print(f"\nFitted to all close rows: {fit(close)}")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
