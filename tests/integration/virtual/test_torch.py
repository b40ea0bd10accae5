"""PyTorch on the bare virtual GPU. Each target runs once, and each of its checks is a test."""

import pytest
from support import MIB
from virtual_support import PYTHON, TARGETS, checks_in, machine_in, run_checks, run_on


@pytest.fixture(scope="module")
def one_process(tmp_path_factory):
    return run_checks("one_process.py", tmp_path_factory.mktemp("one"), "t4,a100-40gb,rtx4090,1GiB,600MiB")


@pytest.mark.parametrize("name", checks_in("one_process.py"))
def test_one_process(one_process, name):
    one_process.assert_passed(name)


def test_swallowed_failures_are_logged(one_process):
    assert [refusal.symbol for refusal in one_process.machine.refusals()] == ["cudaGraphAddNode"]
    (denial,) = one_process.machine.denials()
    assert (denial.gpu, denial.what, denial.requested_bytes, denial.free_bytes) == (4, "context", 861 * MIB, 600 * MIB)
    assert one_process.machine.usage()[3].peak_used_bytes == 1024 * MIB


@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_allocator_back_ends(tmp_path, setting):
    run = run_checks("allocators.py", tmp_path, "1GiB", PYTORCH_CUDA_ALLOC_CONF=setting)
    for name in checks_in("allocators.py"):
        run.assert_passed(name)
    assert run.machine.refusals() == []


def test_ipc(tmp_path):
    run_checks("ipc.py", tmp_path, "2GiB").assert_passed(*checks_in("ipc.py"))


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return run_checks("ranks.py", tmp_path_factory.mktemp("ranks"), "a100-40gb:3")


@pytest.mark.parametrize("name", checks_in("ranks.py"))
def test_three_ranks(ranks, name):
    ranks.assert_passed(name, processes=3)
    assert ranks.done.returncode == 0 and ranks.machine.refusals() == [], ranks.done.stderr


def test_representative_ranks(tmp_path):
    run = run_checks("representatives.py", tmp_path, "h100:1024", WORLD_SIZE="64", OOMLESS_LIVE_RANKS="2")
    for name in checks_in("representatives.py"):
        run.assert_passed(name, processes=2)
    assert run.machine.refusals() == []


def test_the_watchdog_ends_a_collective_that_a_peer_never_joins(tmp_path):
    done = run_on(
        machine_in(tmp_path, "t4:2"), PYTHON, TARGETS / "absent_peer.py", TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="1"
    )
    assert done.returncode != 0 and "collective operation timeout" in done.stderr, done.stderr[-3000:]
