"""What a rehearsal counts for the estimate of time. Nothing here depends on how fast this machine is."""

import collections
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import check, on_virtual_gpus

from oomless.probe.events.timing import OperatorsSampled
from oomless.record.reader import read_record

JOBS = Path(__file__).parent / "targets" / "jobs.py"


def test_a_step_has_the_flops_and_copies_of_its_operators(tmp_path):
    result = check(JOBS, "operators", cwd=tmp_path, gpu="a100")
    flops, moved = collections.Counter(), collections.Counter()
    sample = read_record(result.folder).of(OperatorsSampled)[-1]
    for group in sample.groups:
        flops[group.kind] += group.flops
        moved[group.kind] += group.bytes
    assert +flops == {
        "matmul": 2 * (2 * 128 * 4096 * 4096),  # the input needs no gradient
        "transposing_convolution": 2 * (2 * 8 * 18 * 18 * 64 * 32 * 9),
        "grouped_convolution": 3 * (2 * 8 * 16 * 16 * 64 * 9),
        "attention": 7 * (2 * 2 * 8 * 256 * 256 * 64) / 2,
    }
    assert (moved["pageable_copy"], sample.unseen_launches) == (8 * 32 * 20 * 20 * 4, 0)


def test_the_total_counts_what_was_left_out(tmp_path):
    report = check(JOBS, "schedule", cwd=tmp_path, options=["--seconds", 10]).report
    time, rows = report["time"], 1200 * 4 * 2048 + 24 * 65_536
    assert report["coverage"]["steps_run"] < 300 and time["steps"] == 4800
    training = time["total_seconds"] - time["validation_seconds"]
    assert time["validation_seconds"] / training == pytest.approx(4 * 200 * 8192 / (2 * rows), rel=0.05)
    assert training == pytest.approx(4800 * time["step_seconds"], rel=0.01)


def test_a_slow_loader_bounds_the_step(tmp_path):
    result = check(JOBS, "slow_loader", cwd=tmp_path, gpu="h100")
    time = result.report["time"]
    assert (time["bound_by"], time["workers"], time["steps"]) == ("loader", 2, 1000), result
    assert time["step_seconds"] >= 0.099 and "It waits for data" in result.stdout


def test_the_benchmark_for_real_gpus_agrees_with_a_virtual_one(tmp_path, pytestconfig):
    command = [sys.executable, pytestconfig.rootpath / "benchmarks/real_gpu", "--jobs", "tiny|context"]
    subprocess.run(command, cwd=tmp_path, env=on_virtual_gpus("t4", tmp_path), check=True)
    written = json.loads((tmp_path / "real_gpu.json").read_text())
    context, training = written["jobs"]
    assert (written["gpu"], context["real"]["context_bytes"]) == ("t4", context["predicted"]["context_bytes"])
    assert training["real"]["peak_bytes"] == training["predicted"]["peak_bytes"]
    assert training["predicted"]["bound_by"] == "python"
