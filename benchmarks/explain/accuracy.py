"""Agreement with labelled logs from public bug reports, and with the totals of snapshots from real GPUs."""

import io
import json
import re

from oomless.diagnose.external.logs import diagnose_log
from oomless.diagnose.external.snapshots import diagnose_snapshot
from oomless.record.inputs import Input
from oomless.record.logs import read_log
from oomless.record.snapshots import read_snapshot


def measure_logs(cases_file):
    cases = [json.loads(line) for line in cases_file.read_text(encoding="utf-8").splitlines()]
    kinds, figures, causes, alarms = [], [], [], []
    for case in cases:
        report = explain(case)
        kind, cause = verdict_of(report)
        kinds.append(agrees(case, "kind", kind, case["kind"]))
        causes.append(agrees(case, "cause", cause, case["cause"]))
        for name, size in (case["figures"] or {}).items():
            figures.append(agrees(case, name, getattr(report.failure, name, None), size))
        if case["kind"] == "not_memory":
            alarms.append(kind not in ("not_memory", None))
    yield "kinds right", share(kinds), "all", all(kinds)
    yield "figures right, to the byte", share(figures), "all", all(figures)
    yield "causes right", share(causes), "at least 90%", sum(causes) >= 0.9 * len(causes)
    yield "look-alikes called a memory failure", share(alarms), "none", not any(alarms)


def measure_snapshots(folder):
    rows = re.findall(r"^\| `(.+?)` \|.*\| ([\d,]+) \|[^|]*\|$", (folder / "README.md").read_text(), re.MULTILINE)
    totals = {name: int(total.replace(",", "")) for name, total in rows}
    right = []
    for path in sorted(folder.glob("*.pickle")):
        with path.open("rb") as file:
            report = diagnose_snapshot(read_snapshot(Input(file, path.name)))
        reserved = sum(gpu.final_reserved_bytes for gpu in report.gpus)
        right.append(agrees({"id": path.name}, "reserved", reserved, totals[path.name]))
    yield "snapshots' reserved totals right", share(right), "all", bool(right) and all(right)


def explain(case):
    return diagnose_log(read_log(Input(io.BytesIO(case["log"].encode()), case["id"])))


def verdict_of(report):
    return report.failure and report.failure.kind, report.findings[0].cause if report.findings else "undetermined"


def agrees(case, what, got, expected):
    if got != expected:
        print(f"  {case['id']}: {what} is {got}, expected {expected}")
    return got == expected


def share(results):
    return f"{sum(results)} of {len(results)}"
