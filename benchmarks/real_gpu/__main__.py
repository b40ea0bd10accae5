"""Runs a set of jobs on this machine's GPUs and in rehearsal, and writes the two sets of figures side by side.

Usage: python benchmarks/real_gpu [--python PATH] [--out FILE] [--jobs PATTERN]

The jobs need only a CUDA build of torch in the environment of --python, and no network. The GPUs should be idle, since
what other processes hold would count as the context. It ends within ten minutes, and leaves out the jobs that it has no
time for. The file names the GPU and the versions, and no path, user or host.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import oomless
from oomless.launch.local_gpus import local_spec

SCRIPT = Path(__file__).resolve().parent / "jobs.py"
SECONDS, LONGEST_JOB, REHEARSING = 600, 75, 45
JOBS = (
    "context",
    "train transformer 0 amp",
    "train convnet 0 amp",
    "boundary transformer amp",
    "nccl",
    "boundary convnet amp",
    "train transformer 0",
    "train convnet 0 amp nhwc benchmark",
    "train tiny_transformer 0",
    "train depthwise 0 amp",
    "train lstm 0",
    "train convnet 0",
    "train transformer 0 tf32",
)


def figures_in(output: str) -> dict[str, Any]:
    """What the job printed, or else the kind of its error, whose text may name a path."""
    found = re.search(r"^figures (.*)", output, re.MULTILINE)
    return json.loads(found[1]) if found else {"error": ["no figures", *re.findall(r"\b\w+Error\b", output)][-1]}


def run(command: list[str]) -> dict[str, Any]:
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", start_new_session=True
    ) as job:
        try:
            output = job.communicate(timeout=LONGEST_JOB)[0]
        except subprocess.TimeoutExpired:
            return {"error": "too slow"}
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
    if job.returncode:
        print(output[-1000:], file=sys.stderr)
    return figures_in(output)


def rehearse(command: list[str], spec: str, full: bool = True) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        # These jobs write nothing, and many clusters and containers allow no isolation.
        report = oomless.check(
            command, spec, full=full, all_ranks=True, first_failure=True, isolation=False, out=folder
        )
        figures = figures_in((Path(folder) / "output.log").read_text(errors="replace"))
    figures = {name: value for name, value in figures.items() if not name.endswith("seconds")}
    if report.time and "peak_bytes" in figures:
        times = {"step_seconds": report.time.step_seconds, "low": report.time.low, "high": report.time.high}
        figures |= {name: round(seconds, 6) for name, seconds in times.items()} | {"bound_by": report.time.bound_by}
    return {**figures, "verdict": report.verdict}


def measure(job: str, python: str, spec: str) -> dict[str, Any]:
    command = [python, str(SCRIPT), *job.split()]
    row = {"job": job, "real": run(command), "predicted": rehearse(command, spec)}
    if "fits" in row["real"]:  # what `check` says on either side of the real boundary
        _, model, *options = job.split()
        for side in ("fits", "fails"):
            trial = [python, str(SCRIPT), "train", model, str(row["real"][side]), *options]
            row["predicted"][f"verdict_where_it_{side}"] = rehearse(trial, spec, full=False)["verdict"]
    return row


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/real_gpu", description=__doc__.partition("\n")[0])
    parser.add_argument("--python", default=sys.executable, metavar="PATH", help="the Python that has torch")
    parser.add_argument("--out", type=Path, default=Path("real_gpu.json"), metavar="FILE")
    parser.add_argument("--jobs", default="", metavar="PATTERN", help="only jobs that match this expression")
    options = parser.parse_args()
    spec, deadline = local_spec(os.environ), time.monotonic() + SECONDS - LONGEST_JOB - REHEARSING
    if spec is None:
        parser.error("no GPU was found; check that nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES leaves it")
    jobs = [job for job in JOBS if re.search(options.jobs, job)]
    result: dict[str, Any] = {"gpu": spec, "oomless": version("oomless"), "jobs": [], "left_out": jobs}
    while jobs and time.monotonic() < deadline:
        try:
            row = measure(jobs.pop(0), options.python, spec)
        except (oomless.UserError, OSError) as error:
            parser.error(f"{error} Name a Python with a CUDA build of torch with --python.")
        print(f"{row['job']}\n  real       {row['real']}\n  predicted  {row['predicted']}", flush=True)
        result["jobs"].append(row)
        options.out.write_text(json.dumps(result, indent=1) + "\n")
    print(f"Wrote {options.out}")
    return int(any("error" in row[side] for row in result["jobs"] for side in ("real", "predicted")))


if __name__ == "__main__":
    sys.exit(main())
