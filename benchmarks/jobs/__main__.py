"""Times `oomless check` on real training stacks, each beside its floor. Usage: python benchmarks/jobs [PATTERN]

The floor is the job's own start-up and first optimizer step on the bare virtual GPU, with the ranks that are rehearsed.
That GPU computes no values, so a job whose first step depends on them may have none.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from oomless.virtual.machine import VirtualMachine
from oomless.virtual.spec import parse_spec

JOB = str(Path(__file__).with_name("job.py"))
LAUNCHERS = {
    "python": lambda _: [sys.executable],
    "deepspeed": lambda ranks: ["deepspeed", "--num_gpus", str(ranks)],
    "accelerate": lambda ranks: ["accelerate", "launch", "--use_fsdp", "--fsdp_version=2", f"--num_processes={ranks}"],
}
STACKS = {  # the GPU, the ranks and the launcher
    "resnet50": ("rtx3090", 1, "python"),
    "lightning": ("t4", 1, "python"),
    "sft_lora_1b": ("rtx4090", 1, "python"),
    "sft_qlora_1b": ("rtx3060", 1, "python"),
    "sft_lora_8b": ("a100-80gb", 1, "python"),
    "grpo": ("rtx4090", 1, "python"),
    "zero3": ("a100-40gb", 8, "deepspeed"),
    "fsdp2": ("a100-40gb", 8, "accelerate"),
}


def seconds_of(command, folder, environment):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return time.perf_counter() - start, done


def measure(name, folder):
    gpu, ranks, launcher = STACKS[name]
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment |= {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "NO", "HF_HOME": str(folder / "cache")}
    if name == "resnet50":
        subprocess.run([sys.executable, JOB, "pictures"], cwd=folder, check=True)
    check = [sys.executable, "-m", "oomless", "check", "--json", "--gpu", f"{gpu}:{ranks}", "--ram", "256GiB", "--out"]
    ours, done = seconds_of([*check, "record", "--", *LAUNCHERS[launcher](ranks), JOB, name], folder, environment)
    report, live = json.loads(done.stdout), min(ranks, 2)
    bare = VirtualMachine(parse_spec(f"{gpu}:{live}"), folder / "gpus").environment({**environment, "FIRST_STEP": "1"})
    floor, done = seconds_of(["timeout", f"{ours:.0f}", *LAUNCHERS[launcher](live), JOB, name], folder, bare)
    beside = f"{floor:6.0f} s{ours / floor:7.1f}" if "first step done" in done.stdout else f"{'none':>8}{'':7}"
    ram = report["host"]["measured_pss_bytes"] / 2**30
    print(f"{name:14}{report['verdict']:8}{ours:6.0f} s{beside}{ram:6.1f} GiB", flush=True)


def main():
    print(f"{'':14}{'verdict':8}{'check':>8}{'floor':>8}{'ratio':>7}{'RAM':>10}")
    for name in filter(re.compile("".join(sys.argv[1:])).search, STACKS):
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))


if __name__ == "__main__":
    main()
