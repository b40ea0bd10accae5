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
        report = diagnose_log(read_log(Input(io.BytesIO(case["log"].encode()), case["id"])))
        kind = report.failure.kind if report.failure else None
        cause = report.findings[0].cause if report.findings else "undetermined"
        kinds.append(_agrees(case, "kind", kind, case["kind"]))
        causes.append(_agrees(case, "cause", cause, case["cause"]))
        for name, size in (case["figures"] or {}).items():
            figures.append(_agrees(case, name, getattr(report.failure, name, None), size))
        if case["kind"] == "not_memory":
            alarms.append(kind not in ("not_memory", None))
    yield "kinds right", _share(kinds), "all", all(kinds)
    yield "figures right, to the byte", _share(figures), "all", all(figures)
    yield "causes right", _share(causes), "at least 90%", sum(causes) >= 0.9 * len(causes)
    yield "look-alikes called a memory failure", _share(alarms), "none", not any(alarms)


def measure_snapshots(folder):
    rows = re.findall(r"^\| `(.+?)` \|.*\| ([\d,]+) \|[^|]*\|$", (folder / "README.md").read_text(), re.MULTILINE)
    totals = {name: int(total.replace(",", "")) for name, total in rows}
    right = []
    for path in sorted(folder.glob("*.pickle")):
        with path.open("rb") as file:
            report = diagnose_snapshot(read_snapshot(Input(file, path.name)))
        reserved = sum(gpu.final_reserved_bytes for gpu in report.gpus)
        right.append(_agrees({"id": path.name}, "reserved", reserved, totals[path.name]))
    yield "snapshots' reserved totals right", _share(right), "all", bool(right) and all(right)


def _agrees(case, what, got, expected):
    if got != expected:
        print(f"  {case['id']}: {what} is {got}, expected {expected}")
    return got == expected


def _share(results):
    return f"{sum(results)} of {len(results)}"
