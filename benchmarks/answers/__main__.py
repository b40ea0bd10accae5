"""Measures `compare` and the estimate of time. Usage: python benchmarks/answers [compare|loaders|cost]..."""

import dataclasses
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import oomless
from oomless.diagnose.records import diagnose
from oomless.rehearse.config import RehearsalConfig
from oomless.rehearse.process import rehearse

JOB = [sys.executable, str(Path(__file__).with_name("job.py"))]
GPUS = ["t4", "l4", "l40s", "a100-40gb", "a100-80gb", "h100"]
MODELS = {"classifier": "256", "language_model": "32"}
ROUNDS = 3  # of which the quickest counts, since other work on a machine only slows one down


def timed(function, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        return function(*arguments, out=Path(folder)), time.perf_counter() - start


def compare():
    for job in MODELS.items():
        report, together = timed(oomless.compare, [*JOB, *job], GPUS)
        reports, apart = zip(*(timed(oomless.check, [*JOB, *job], gpu) for gpu in GPUS), strict=True)
        for title, rows, seconds in (("compare", report.comparison, together), ("six checks", reports, sum(apart))):
            print(f"{job[0]}, {title}: {seconds:.0f} s, {' '.join(row.verdict for row in rows)}")
        print(f"{together / sum(apart):.2f} times (target 0.5 at most)")


def loaders():
    for workers in "012":
        job = [*JOB, "loading", workers]
        rounds = [(timed(oomless.check, job, "a100")[0].time, subprocess.check_output(job)) for _ in range(ROUNDS)]
        ours = statistics.median(estimate.step_seconds for estimate, _ in rounds)
        real = statistics.median(float(output) for _, output in rounds)
        print(f"{workers} workers: {1 / ours:.1f} batches a second; really {1 / real:.1f}; {real / ours - 1:+.0%}")


def cost():
    for job in MODELS.items():
        timing = RehearsalConfig([*JOB, *job], "h100", estimates_time=True)
        configs = timing, dataclasses.replace(timing, estimates_time=False)
        rounds = [
            [timed(lambda config, out: diagnose(rehearse(config, out)), each)[1] for each in configs]
            for _ in range(ROUNDS)
        ]
        ours, without = map(min, zip(*rounds, strict=True))
        print(f"{job[0]}: {ours:.1f} s; without the estimate {without:.1f} s; {ours / without - 1:+.0%} (target 10%)")


for name in sys.argv[1:] or ("compare", "loaders", "cost"):
    globals()[name]()
