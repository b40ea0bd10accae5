"""Compares `oomless check` with memory figures that were measured on real GPUs.

Usage: python benchmarks/accuracy [--file measured.json|peaks.json] [--rows PATTERN] [--rebuild close|approximate]

published/ holds the rows, and the workloads that rebuild each and print "figure BYTES".
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

MIB = 2**20
CLOSE = 0.03
PUBLISHED = Path(__file__).resolve().parent / "published"
WORKLOADS = {"measured.json": "small_workloads.py", "peaks.json": "workloads.py"}


def rehearse(script: Path, row: dict[str, Any]) -> int | None:
    """The figure that the workload printed on the row's virtual GPU. None, after showing why, if it printed none."""
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch) / "record"
        check = [sys.executable, "-m", "oomless", "check", "--full", "--gpu", row["gpu"], "--out", str(record)]
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={row.get('ranks')}"]
        workload = [sys.executable, *(launcher if "ranks" in row else ()), str(script), *row["args"]]
        environment = {**os.environ, **row.get("env", {})}
        done = subprocess.run([*check, "--", *workload], cwd=scratch, env=environment, capture_output=True, text=True)
        log = record / "output.log"
        output = log.read_text(errors="replace") if log.exists() else ""
    if found := re.search(r"^figure (\d+)$", output, re.MULTILINE):
        return int(found[1])
    print(f"{row['id']} printed no figure:\n{output[-2000:]}{done.stdout}{done.stderr}", file=sys.stderr)
    return None


def compare(script: Path, rows: list[dict[str, Any]]) -> dict[str, float]:
    """Prints a Markdown table as it goes, and returns the relative error of each row that ran."""
    print("| Row | Measured on | torch | Figure | Real, MiB | Rehearsed, MiB | Error |")
    print("|---|---|---|---|--:|--:|--:|")
    errors = {}
    for row in rows:
        figure = rehearse(script, row)
        result = "failed | "
        if figure is not None:
            errors[row["id"]] = figure / row["bytes"] - 1
            result = f"{figure / MIB:,.1f} | {errors[row['id']]:+.2%}"
        metric = "reserved" if "reserved" in row["metric"] else "allocated"
        source = f"{row['id']} | {row['measured_on']} | {row['torch']} | {metric}"
        print(f"| {source} | {row['bytes'] / MIB:,.1f} | {result} |", flush=True)
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/accuracy", description=__doc__.partition("\n")[0])
    parser.add_argument("--file", default="measured.json", choices=WORKLOADS, help="the rows' file")
    parser.add_argument("--rebuild", help="only rows whose workload rebuilds the published one so closely")
    parser.add_argument("--rows", default="", metavar="PATTERN", help="only rows whose id matches this expression")
    options = parser.parse_args()
    rows = [row for row in json.loads((PUBLISHED / options.file).read_text()) if re.search(options.rows, row["id"])]
    rows = [row for row in rows if options.rebuild in (None, row.get("rebuild"))]
    if not rows:
        parser.error(f"no row matches {options.rows!r}")
    errors = compare(PUBLISHED / WORKLOADS[options.file], rows)
    if errors:
        worst = max(errors, key=lambda name: abs(errors[name]))
        print(f"\nMedian error: {statistics.median(map(abs, errors.values())):.2%}")
        print(f"Within {CLOSE:.0%}: {sum(abs(error) <= CLOSE for error in errors.values())} of {len(rows)}")
        print(f"Worst: {errors[worst]:+.1%} ({worst})")
    return 0 if len(errors) == len(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
