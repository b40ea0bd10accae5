"""Ranks that wait for one another, on one machine and on two."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import COMMANDS, OOMLESS, line_of, run, under

RANKS = Path(__file__).parent / "targets" / "ranks.py"
KILL = ["--stall-after", "3", "--on-stall", "kill"]


@pytest.mark.parametrize("command", COMMANDS)
def test_ranks_in_different_collectives(tmp_path, command):
    result = under(command, RANKS, "different", cwd=tmp_path, options=["--stall-after", "3"])
    assert (result.report["failure"]["kind"], result.causes) == ("hang", ["rank_mismatch"]), result
    ranks = result.report["findings"][0]["evidence"]["ranks"]
    assert [(rank["collective"], rank["line"]) for rank in ranks] == [
        ("all_reduce", line_of(RANKS, "dist.all_reduce")),
        ("broadcast", line_of(RANKS, "dist.broadcast")),
    ]


def test_the_rank_that_went_astray_comes_first(tmp_path):
    result = run(RANKS, "alone", cwd=tmp_path, options=KILL)
    (finding,) = result.report["findings"]
    assert (result.report["failure"]["rank"], finding["line"]) == (1, line_of(RANKS, "on one rank only")), result
    assert finding["summary"].startswith("Rank 1 makes a call that the others do not")


def test_ranks_with_uneven_batches(tmp_path):
    result = run(RANKS, "uneven", cwd=tmp_path, options=KILL)
    (finding,) = result.report["findings"]
    assert (finding["cause"], finding["line"]) == ("rank_mismatch", line_of(RANKS, "dist.barrier()")), result
    lines = [(rank["rank"], rank["line"]) for rank in finding["evidence"]["ranks"]]
    assert lines == [(0, finding["line"]), (1, line_of(RANKS, ".backward()"))]
    assert any("same number of batches" in remedy["summary"] for remedy in finding["remedies"])


def test_rank_that_ends_after_fewer_batches(tmp_path):
    result = run(RANKS, "leaves", cwd=tmp_path, options=KILL)
    assert result.causes == ["rank_mismatch"], result
    assert result.report["findings"][0]["line"] == line_of(RANKS, ".backward()")


def test_timeout_of_the_backend_names_the_rank_that_never_came(tmp_path):
    result = run(RANKS, "timeout", cwd=tmp_path)
    failure = result.report["failure"]
    assert (failure["kind"], failure["rank"], result.causes) == ("collective_timeout", 1, ["rank_mismatch"]), result
    assert result.report["findings"][0]["line"] == line_of(RANKS, "never joins")


def test_one_rank_at_long_work_is_no_hang(tmp_path):
    result = run(RANKS, "long-work", cwd=tmp_path, options=KILL)
    assert (result.status, result.report["verdict"], result.causes) == (0, "ok", []), result


def test_on_gpus_the_rank_that_is_behind_is_named_and_not_the_one_that_spins(tmp_path):
    script = RANKS.with_name("nccl.py")
    result = run(script, cwd=tmp_path, gpu="t4:2", options=["--stall-after", "2", "--on-stall", "kill"])
    (finding,), failure = result.report["findings"], result.report["failure"]
    assert (failure["rank"], failure["line"], finding["line"]) == (0, *[line_of(script, "# stuck")] * 2), result
    assert "rank 0 never gets there" in finding["summary"] and "DistributedSampler" not in str(finding["remedies"])
    assert any("spins in native code" in (thread["waits_for"] or "") for thread in result.report["threads"])


def on_two_nodes(folder, mode):
    """The report of `oomless explain` on the record that two torchrun nodes share."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    command = [*OOMLESS, "run", "--out", "record", "--", *torchrun, f"--master-port={port}"]
    nodes = [subprocess.Popen([*command, f"--node-rank={rank}", RANKS, mode], cwd=folder) for rank in (0, 1)]
    assert all([node.wait() for node in nodes])  # noqa: C419
    assert len(list(folder.glob("record/nodes/*"))) == 2
    return json.loads(subprocess.check_output([*OOMLESS, "explain", "--json", "record"], cwd=folder))


@pytest.fixture(scope="module")
def reused(tmp_path_factory):
    """Each job finds the record of the one before."""
    return tmp_path_factory.mktemp("nodes")


def test_two_nodes_blame_the_rank_that_raised(reused):
    failure = on_two_nodes(reused, "raises")["failure"]
    assert (failure["rank"], failure["line"]) == (1, line_of(RANKS, "a bad label"))
    assert failure["node"]


def test_two_nodes_blame_the_rank_that_was_killed(reused):
    report = on_two_nodes(reused, "killed")
    assert report["failure"]["rank"] == 1
    assert "signal 9" in report["headline"]
