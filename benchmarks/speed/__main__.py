"""How fast a rehearsal is. Usage: python benchmarks/speed"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from oomless.virtual.machine import VirtualMachine
from oomless.virtual.spec import parse_spec

ROUNDS = 3  # of which the quickest counts, since other work on a machine only slows one down
JOB = [sys.executable, str(Path(__file__).with_name("job.py"))]


def rehearse(*arguments, options=()):
    """The wall time of `oomless check`, and what the job printed."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "oomless", "check", "--gpu", "rtx3090", "--out", folder, *options, "--"]
        start = time.perf_counter()
        done = subprocess.run([*command, *JOB, *map(str, arguments)], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"The rehearsal was not ok:\n{done.stdout}{done.stderr}")
        return time.perf_counter() - start, Path(folder, "output.log").read_text()


def printed_seconds(output):
    return statistics.median(map(float, re.findall(r"seconds (\S+)", output)[-25:]))


def on_bare_gpu(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        environment = VirtualMachine(parse_spec("rtx3090"), Path(folder)).environment(os.environ)
        return subprocess.check_output([*JOB, *arguments], env=environment, text=True)


def main():
    for name in ("llama", "resnet50"):
        rounds = [
            (rehearse("steady", name, options=["--seconds", "6000"])[1], on_bare_gpu("steady", name))
            for _ in range(ROUNDS)
        ]
        ours, bare = (min(map(printed_seconds, outputs)) for outputs in zip(*rounds, strict=True))
        print(f"{name}: {ours * 1000:.1f} ms; bare {bare * 1000:.1f} ms; {ours / bare:.2f} times (target 1.3 at most)")
    peer = min(printed_seconds(subprocess.check_output([*JOB, "tracked"], text=True)) for _ in range(ROUNDS))
    print(f"MemTracker: {peer * 1000:.0f} ms; {peer / ours:.0f} times the rehearsed step (target 80)")
    base, _ = rehearse("whole", 100_000, 10)
    print(f"100,000 samples, 10 epochs: {base:.1f} s")
    for label, samples, epochs in (("Ten times the samples", 1_000_000, 10), ("Ten times the epochs", 100_000, 100)):
        seconds, _ = rehearse("whole", samples, epochs)
        print(f"{label}: {seconds:.1f} s, {seconds / base:.2f} times (target 2 at most)")


if __name__ == "__main__":
    main()
