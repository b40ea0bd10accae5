"""Contexts in workers and on other ranks' GPUs, and what NVML says of a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import COMMANDS, MIB, check, line_of, on_virtual_gpus, run, under

from oomless.probe.events.host import CardUse
from oomless.record.reader import read_record

TARGETS = Path(__file__).parent / "targets"
CONFIG, RANKS = TARGETS / "cuda_in_config.py", TARGETS / "ranks_on_gpus.py"
NEIGHBOUR = """
import ctypes, sys
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("command", COMMANDS)
def test_cuda_tensors_in_the_config_give_each_worker_a_context(tmp_path, command):
    result = under(command, CONFIG, "spawn", cwd=tmp_path, gpu="1GiB")
    assert result.report["failure"]["kind"] == "gpu_oom", result
    finding = result.report["findings"][0]
    assert (finding["cause"], finding["line"]) == ("worker_cuda_context", line_of(CONFIG, "self.config ="))
    assert finding["evidence"]["path"] == 'dataset.config.solver["weights"]'
    assert (finding["evidence"]["contexts"], finding["evidence"]["context_bytes"]) == (2, 400 * MIB)


def test_forked_workers_open_none(tmp_path):
    result = check(CONFIG, "fork", cwd=tmp_path, gpu="1GiB")
    assert (result.status, result.causes) == (0, []), result


@pytest.mark.parametrize("command", COMMANDS)
def test_a_rank_that_touches_another_ranks_gpu(tmp_path, command):
    result = under(command, RANKS, "stray", tmp_path / "store", cwd=tmp_path, gpu="4GiB:2")
    assert result.causes == ["stray_context"], result
    finding = result.report["findings"][0]
    assert finding["line"] == line_of(RANKS, "counter = ")
    assert (finding["evidence"]["rank"], finding["evidence"]["gpu"]) == (1, 0)


@pytest.fixture(scope="module")
def beside_a_neighbour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("neighbour")
    gpus = on_virtual_gpus("4GiB:2", folder)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], env=gpus, **pipes) as neighbour:
        assert neighbour.stdout.readline() == b"ready\n"
        return run(RANKS, "own", folder / "store", cwd=folder, env=gpus), neighbour.pid


def test_ranks_that_keep_to_their_gpus(beside_a_neighbour):
    result, _ = beside_a_neighbour
    assert (result.status, result.causes) == (0, []), result
    assert {"rank 0", "rank 1"} <= {process["role"] for process in result.report["host"]["processes"]}


def test_nvml_tells_the_jobs_contexts_from_other_processes(beside_a_neighbour):
    result, pid = beside_a_neighbour
    uses = {use.card: use for use in read_record(result.folder).of(CardUse) if use.own_bytes}
    assert [(other.pid, other.bytes) for other in uses[0].others] == [(pid, 400 * MIB)]
    assert uses[1].other_bytes == 0
    assert [gpu["overhead_bytes"] for gpu in result.report["gpus"]] == [pytest.approx(400 * MIB, rel=0.1)] * 2


def test_a_late_workers_context_is_counted_first_and_the_race_is_named(tmp_path):
    result = check(TARGETS / "late_worker.py", cwd=tmp_path, gpu="2GiB")
    assert (result.status, result.causes) == (3, ["worker_cuda_context"]), result
    assert "after the first step" in result.report["unsure_because"][0]
