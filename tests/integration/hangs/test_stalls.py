"""The stall clock on single jobs: what hangs, and what only looks as if it did."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import COMMANDS, OOMLESS, line_of, oomless, run, under

TARGETS = Path(__file__).parent / "targets"
LOADING, PLAIN, REPLICAS = (TARGETS / f"{name}.py" for name in ("loading", "plain", "replicas"))
KILL = ["--stall-after", "2", "--on-stall", "kill"]
OLD_PYTHON = os.environ.get("OOMLESS_TEST_OLD_PYTHON")


def assert_stuck_on_sample_13(result, text, kind="hang"):
    finding = result.report["findings"][0]
    assert result.report["failure"]["kind"] == kind, result
    assert (finding["cause"], finding["file"], finding["line"]) == (
        "worker_stuck",
        str(LOADING),
        line_of(LOADING, text),
    )
    assert (finding["evidence"]["sample"], finding["evidence"]["worker"]) == (13, 1)
    assert finding["evidence"]["waiting_line"] == line_of(LOADING, "for batch in loader")


def test_worker_that_holds_the_gil_is_named_with_its_sample(tmp_path):
    result = run(LOADING, "gil", cwd=tmp_path, options=KILL)
    assert result.status == 124, result
    assert_stuck_on_sample_13(result, "stuck holding the GIL")
    threads = result.report["threads"]
    assert any(thread["waits_for"] == "waits for a batch from worker 1" for thread in threads)
    alive = {each.pid for each in psutil.process_iter(["status"]) if each.info["status"] != psutil.STATUS_ZOMBIE}
    assert not alive & {thread["pid"] for thread in threads}


def test_worker_that_retries_without_end_is_named_with_its_loop(tmp_path):
    result = run(LOADING, "retry", cwd=tmp_path, options=KILL)
    assert_stuck_on_sample_13(result, "until a sample will do")
    assert any("Bound the retries" in each["summary"] for each in result.report["findings"][0]["remedies"])


@pytest.mark.skipif(not OLD_PYTHON, reason="OOMLESS_TEST_OLD_PYTHON names no Python 3.8 with torch 1.12")
def test_stuck_worker_on_the_oldest_python_and_torch(tmp_path):
    result = oomless("run", *KILL, "--", OLD_PYTHON, LOADING, "stuck", cwd=tmp_path)
    assert_stuck_on_sample_13(result, "stuck on a lock")
    assert b'"Fault"' not in next(result.folder.glob("nodes/*/events.jsonl")).read_bytes()


@pytest.mark.parametrize("command", COMMANDS)
def test_timeout_of_the_loader_still_names_the_worker(tmp_path, command):
    result = under(command, LOADING, "timeout", cwd=tmp_path)
    assert result.status == 1, result
    assert_stuck_on_sample_13(result, "stuck on a lock", kind="worker_crash")


def test_slow_samples_are_no_hang_even_if_a_batch_takes_longer_than_the_limit(tmp_path):
    result = run(LOADING, "slow", cwd=tmp_path, options=["--stall-after", "3", "--on-stall", "kill"])
    assert (result.status, result.report["verdict"], result.causes) == (0, "ok", []), result


def test_slow_worker_start_is_not_called_a_hang(tmp_path):
    result = run(LOADING, "slow-start", cwd=tmp_path, options=KILL)
    assert result.causes[0] == "slow_worker_start", result
    assert "Still starting" in result.report["headline"]
    assert result.report["findings"][0]["line"] == line_of(LOADING, "for batch in loader")


@pytest.mark.parametrize(("command", "status"), [("check", 1), ("run", 124)])
def test_a_job_with_a_dead_replica_ends_and_gives_both_lines(tmp_path, command, status):
    result = under(command, REPLICAS, "large", cwd=tmp_path, gpu="2GiB:2", options=["--stall-after", "2"])
    report, finding = result.report, result.report["findings"][0]
    assert (report["failure"]["kind"], finding["cause"]) == ("gpu_oom", "hang_after_oom"), result
    assert result.status == status
    assert finding["line"] == line_of(REPLICAS, "# runs out")
    assert finding["evidence"]["waiting_line"] == line_of(REPLICAS, "# waits")
    assert ("hangs" if command == "check" else "hung") in report["headline"]


def test_replicas_that_fit_have_no_finding(tmp_path):
    result = run(REPLICAS, cwd=tmp_path, gpu="2GiB:2")
    assert (result.status, result.causes, result.report["threads"]) == (0, [], []), result


@pytest.mark.parametrize(("mode", "text"), [("regex", "re.match"), ("spin", "# spins")])
def test_spinning_is_a_hang(tmp_path, mode, text):
    result = run(PLAIN, mode, cwd=tmp_path, options=KILL)
    failure = result.report["failure"]
    assert (result.status, failure["kind"], result.causes) == (124, "hang", []), result
    assert failure["line"] - line_of(PLAIN, text) in (0, 1)


def test_silent_computation_is_no_hang(tmp_path):
    result = run(PLAIN, "compute", cwd=tmp_path, options=KILL)
    assert (result.status, result.report["failure"]) == (0, None), result


def test_stall_is_reported_at_once_and_is_no_failure_if_it_ends(tmp_path):
    command = [*OOMLESS, "run", "--stall-after", "1", "--out", "record", "--", sys.executable, PLAIN, "pause"]
    path = tmp_path / "record" / "report.json"
    with subprocess.Popen(command, cwd=tmp_path) as job:
        while not path.exists() and job.poll() is None:
            time.sleep(0.05)
        during = json.loads(path.read_text())
        (tmp_path / "go").touch()
    after = json.loads(path.read_text())
    assert during["failure"]["kind"] == "hang"
    assert (job.returncode, after["failure"]) == (0, None)
    assert any("went on" in note for note in after["notes"])
