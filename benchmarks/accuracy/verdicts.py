"""Compares the verdicts of `oomless check` with what happened on real GPUs, at sizes near their limit.

Usage: python benchmarks/accuracy/verdicts.py [--rows PATTERN] [--rebuild close|approximate]

Each row of published/verdicts.json names a GPU, the workload's arguments, the published outcome
("fits" or "oom") and how closely the workload rebuilds the published one. Each is rehearsed with --full. The last
column tells which second rehearsals ran. The exit status is 1 if more than one firm verdict is wrong, or more than a
quarter of the verdicts are "unsure".
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import oomless

GIB = 2**30
MOST_WRONG, MOST_UNSURE = 1, 0.25
PUBLISHED = Path(__file__).resolve().parent / "published"


def score(row: dict[str, Any]) -> str:
    """Prints the row's line of the table, and returns "right", "unsure" or "wrong"."""
    launcher = (
        ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", row["ranks"]] if "ranks" in row else []
    )
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch) / "record"
        command = [sys.executable, *launcher, PUBLISHED / "workloads.py", *row["args"]]
        report = oomless.check(command, row["gpu"], full=True, first_failure=True, cwd=scratch, out=record)
        variants = ", ".join(sorted(path.parent.name for path in record.glob("*/*/record.json")))
    said = {"ok": "fits", "fails": "oom" if report.failure and report.failure.kind == "gpu_oom" else "crash"}
    result = "unsure" if report.verdict == "unsure" else "right" if said[report.verdict] == row["outcome"] else "wrong"
    gpu = max(report.gpus, key=lambda each: each.peak_allocated_bytes or 0)
    peaks = " | ".join(f"{(size or 0) / GIB:.1f}" for size in (gpu.peak_allocated_bytes, gpu.peak_reserved_bytes))
    why = ", ".join(gap.code for gap in report.gaps if gap.blocks_ok and result == "unsure")
    print(
        f"| {row['id']} | {row['outcome']} | {report.verdict} | {result} | {peaks} | {why} | {variants} |", flush=True
    )
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", default="", metavar="PATTERN", help="only rows whose id matches this expression")
    parser.add_argument("--rebuild", choices=("close", "approximate"), default="close")
    options = parser.parse_args()
    rows = json.loads((PUBLISHED / "verdicts.json").read_text())
    rows = [row for row in rows if row["rebuild"] == options.rebuild and re.search(options.rows, row["id"])]
    if not rows:
        parser.error(f"no row matches {options.rows!r}")
    print("| Row | Real | Verdict | Score | Allocated, GiB | Reserved, GiB | Gaps | Also rehearsed |")
    print("|---|---|---|---|--:|--:|---|---|")
    scores = Counter(score(row) for row in rows)
    print(f"\nOf {len(rows)}: {scores['right']} right, {scores['unsure']} unsure, {scores['wrong']} wrong")
    return int(scores["wrong"] > MOST_WRONG or scores["unsure"] > MOST_UNSURE * len(rows))


if __name__ == "__main__":
    sys.exit(main())
