"""What `oomless run` costs a job: python benchmarks/overhead [resnet] [cpu] [long] [--steps N]

The watched job and its peers take turns, a few steps at a time, so that the machine's load weighs on all alike.
Times are CPU time. Exits with 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from oomless.virtual.machine import VirtualMachine
from oomless.virtual.spec import parse_spec

JOB = Path(__file__).with_name("job.py")
TURNS = 100
WARM_UP = 30  # steps, in each of which oomless also measures the heap
MB = 1e6
# Whether glibc returns a step's memory to the kernel is luck of the heap's layout, and moves a step by a tenth.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}


class Job:
    def __init__(self, folder, *arguments, watched=False, gpu=None):
        folder = Path(tempfile.mkdtemp(dir=folder))
        self.record = folder / "record"
        environment = VirtualMachine(parse_spec(gpu), folder).environment(os.environ) if gpu else os.environ
        prefix = [sys.executable, "-m", "oomless", "run", "--out", self.record, "--"] if watched else []
        self.process = subprocess.Popen(
            [*prefix, sys.executable, JOB, *arguments], env={**environment, "OMP_NUM_THREADS": "1", **STEADY_HEAP},
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True,
        )  # fmt: skip

    def train(self, steps):
        print(steps, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def own_seconds(self):
        """Of the first process alone, which for a watched job is oomless."""
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    def close(self):
        self.process.communicate()


def take_turns(jobs, steps):
    """For each job its answers, and the share of a core that the second job's first process took meanwhile."""
    with contextlib.ExitStack() as stack:
        for job in jobs:
            stack.enter_context(contextlib.closing(job)).train(WARM_UP)
        start, used = time.monotonic(), jobs[1].own_seconds()
        turns = [[job.train(steps) for job in jobs] for _ in range(TURNS)]
        return list(zip(*turns, strict=True)), (jobs[1].own_seconds() - used) / (time.monotonic() - start)


def paired(compare, answers, bare):
    pairs = zip(answers, bare, strict=True)
    return statistics.median(compare(one["step_seconds"], other["step_seconds"]) for one, other in pairs)


def resnet(folder, _):
    jobs = [
        Job(folder, "resnet", gpu="h100"),
        Job(folder, "resnet", gpu="h100", watched=True),
        Job(folder, "resnet", "history", gpu="h100"),
    ]
    (bare, watched, history), _ = take_turns(jobs, 2)
    ours, theirs = (1000 * paired(float.__sub__, answers, bare) for answers in (watched, history))
    step = 1000 * statistics.median(each["step_seconds"] for each in bare)
    print(f"ResNet-50 step on the virtual GPU: {step:.1f} ms; oomless {ours:+.2f} ms (at most +1)")
    print(f"  PyTorch's memory history {theirs:+.2f} ms")
    return ours <= 1


def cpu(folder, _):
    jobs = [Job(folder, "cpu"), Job(folder, "cpu", watched=True), Job(folder, "cpu")]
    (bare, watched, twin), launcher = take_turns(jobs, 2)
    share = paired(float.__truediv__, watched, bare) - 1
    same = [each["weights"] for each in watched] == [each["weights"] for each in bare]
    step = 1000 * statistics.median(each["step_seconds"] for each in bare)
    print(f"CPU training step: {step:.1f} ms; oomless {share:+.2%} (at most +2%); weights bit-identical: {same}")
    print(f"  a second bare job, which shows the noise: {paired(float.__truediv__, twin, bare) - 1:+.2%}")
    print(f"  the oomless process, beside the job: {launcher:.2%} of one core")
    return share <= 0.02 and same


def long(folder, steps):
    with contextlib.closing(Job(folder, "tiny", gpu="t4", watched=True)) as job:
        resident = [job.train(steps // 10)["resident_bytes"] for _ in range(10)]
    size = sum(path.stat().st_size for path in job.record.rglob("*") if path.is_file())
    growth = resident[-1] - resident[0]
    print(f"{steps:,} steps: record {size / MB:.2f} MB (under 50); the job grew by {growth / MB:.2f} MB (under 5)")
    return size < 50 * MB and growth < 5 * MB


def main():
    parts = {part.__name__: part for part in (resnet, cpu, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--steps", type=int, default=1_000_000, help="of the long job")
    arguments = parser.parse_args()
    if set(arguments.parts) - set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as folder:
        met = [parts[name](folder, arguments.steps) for name in arguments.parts or parts]
    sys.exit(0 if all(met) else 1)


main()
