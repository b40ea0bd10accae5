"""Representative ranks."""

import re
import socket
import sys
from pathlib import Path

import pytest
from support import check, oomless

SHARDED = Path(__file__).parent / "targets" / "sharded.py"


def rehearse(folder, gpu, *torchrun, options=()):
    launcher = [sys.executable, "-m", "torch.distributed.run", *torchrun]
    return oomless("check", "--full", "--gpu", gpu, *options, "--", *launcher, SHARDED, cwd=folder)


def spawn(folder, gpu, *arguments, options=()):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        env = {"PORT": str(probe.getsockname()[1])}
    return check(SHARDED, *arguments, cwd=folder, gpu=gpu, options=["--full", *options], env=env)


def ranks_that_ran(result):
    return sorted(re.findall(r"rank \d+ of \d+ saw \d+ GPUs", result.output))


def test_fsdp_on_eight_machines_runs_two_ranks(tmp_path):
    nodes = ["--nnodes=8", "--nproc-per-node=8", "--node-rank=3", "--master-addr=127.0.0.1"]
    result = rehearse(tmp_path, "h100:64", *nodes)
    assert result.report["verdict"] == "ok", result
    assert ranks_that_ran(result) == ["rank 0 of 64 saw 8 GPUs", "rank 1 of 64 saw 8 GPUs"]
    peaks = [gpu["peak_allocated_bytes"] for gpu in result.report["gpus"]]
    assert len(peaks) == 64 and peaks[63] == peaks[1] > 0
    assert any("2 of 64 ranks" in note for note in result.report["notes"])


def test_more_ranks_on_one_machine_than_pytorch_can_see_gpus_are_represented(tmp_path):
    result = rehearse(tmp_path, "h100:128", "--standalone", "--nproc-per-node=128", options=["--ram", "2048GiB"])
    assert ranks_that_ran(result) == ["rank 0 of 128 saw 120 GPUs", "rank 1 of 128 saw 120 GPUs"], result


def test_representatives_agree_with_all_four_ranks(tmp_path):
    some = spawn(tmp_path, "h100:4")
    assert (some.status, len(ranks_that_ran(some))) == (0, 2), some
    represented = some.report["gpus"]
    every = spawn(tmp_path, "h100:4", options=["--all-ranks"])
    assert (every.status, len(ranks_that_ran(every))) == (0, 4), every
    for guess, truth in zip(represented, every.report["gpus"], strict=True):
        for figure in ("peak_allocated_bytes", "peak_reserved_bytes", "overhead_bytes"):
            assert guess[figure] == pytest.approx(truth[figure], rel=0.01)
