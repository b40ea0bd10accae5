"""The stall clock on single jobs: what hangs, and what only looks as if it did."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from support import OLD_PYTHON, OOMLESS, line_of, needs_old_python, oomless, run, under

from oomless.launch.channel import Channel
from oomless.launch.heartbeat_reader import HeartbeatReader
from oomless.probe.events.base import user_frame
from oomless.probe.settings import Settings

TARGETS = Path(__file__).parent / "targets"
LOADING, PLAIN, REPLICAS, SPINNER = (TARGETS / f"{name}.py" for name in ("loading", "plain", "replicas", "spinner"))
KILL = ["--stall-after", "2", "--on-stall", "kill"]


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


@pytest.mark.parametrize("mode", ["retry", "retry-reading"])
def test_worker_that_retries_without_end_is_named_with_its_loop(tmp_path, mode):
    result = run(LOADING, mode, cwd=tmp_path, options=KILL)
    assert_stuck_on_sample_13(result, "until a sample will do")
    assert any("Bound the retries" in each["summary"] for each in result.report["findings"][0]["remedies"])


@needs_old_python
def test_stuck_worker_on_the_oldest_python_and_torch(tmp_path):
    result = oomless("run", *KILL, "--", OLD_PYTHON, LOADING, "stuck", cwd=tmp_path)
    assert_stuck_on_sample_13(result, "stuck on a lock")
    assert b'"Fault"' not in next(result.folder.glob("nodes/*/events.jsonl")).read_bytes()


def test_timeout_of_the_loader_still_names_the_worker(tmp_path):
    result = run(LOADING, "timeout", cwd=tmp_path)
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


def test_a_silent_upload_is_no_hang(tmp_path):
    def sink(server):
        with server.accept()[0] as connection:
            while connection.recv(1 << 18, socket.MSG_WAITALL):
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=sink, args=(server,), daemon=True).start()
        result = run(PLAIN, "upload", server.getsockname()[1], cwd=tmp_path, options=KILL)
    assert (result.status, result.report["failure"]) == (0, None), result


def test_taking_stacks_neither_cuts_a_native_call_short_nor_fires_the_jobs_handler(tmp_path):
    result = run(PLAIN, "native-sleep", cwd=tmp_path, options=["--stall-after", "1"])
    assert (result.status, result.stdout) == (0, "started\nleft: 0\n") and "Hung at" in result.stderr, result


@pytest.mark.parametrize(("mode", "status"), [("tracked", 124), ("delegated", 0)])
def test_a_side_threads_polling_and_printing_hide_no_hang_unless_the_job_waits_for_it(tmp_path, mode, status):
    result = run(PLAIN, mode, cwd=tmp_path, options=["--stall-after", "1", "--on-stall", "kill"], timeout=90)
    assert result.status == status, result
    assert not status or result.report["failure"]["line"] == line_of(PLAIN, "behind a tracker")


@pytest.mark.parametrize("may_spy", [True, False], ids=["with ptrace", "without"])
def test_stacks_of_a_native_spinner_beside_a_busy_thread_kill_nothing(tmp_path, may_spy):
    environment = Channel(tmp_path, Settings()).environment(os.environ)
    with subprocess.Popen([sys.executable, SPINNER], env=environment, stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            reader = HeartbeatReader(may_spy)
            states = [reader.states([psutil.Process(job.pid)])[0] for _ in range(20)]
            assert job.poll() is None
        finally:
            job.kill()
    assert {state.threads[0][0].line for state in states[2:]} == {line_of(SPINNER, "# spins")}
    assert states[-1].in_native_call


def test_without_ptrace_a_waiting_process_still_shows_all_its_threads(tmp_path):
    environment = Channel(tmp_path, Settings()).environment(os.environ)
    with subprocess.Popen([sys.executable, PLAIN, "tracked"], env=environment, stdout=subprocess.PIPE) as job:
        job.stdout.readline(), job.stdout.readline()
        (state,) = HeartbeatReader(may_spy=False).states([psutil.Process(job.pid)])
        job.kill()
    assert [user_frame(stack).function for stack in state.threads] == ["<module>", "track"]


def test_a_job_that_a_daemon_starts_is_never_called_hung(tmp_path):
    """As with srun, whose tasks are children of slurmstepd."""
    srun = tmp_path / "srun"
    srun.write_text("#!/bin/sh\nsleep 3\n")
    srun.chmod(0o755)
    result = oomless("run", "--stall-after", "1", "--on-stall", "kill", "--", srun, "python", "train.py", cwd=tmp_path)
    assert (result.status, [gap["code"] for gap in result.report["gaps"]]) == (0, ["ran_elsewhere"]), result
    assert "srun ... oomless run" in result.stderr and result.report["host"]["peak_pss_bytes"] is None


def test_so_is_one_whose_launcher_is_unknown_once_its_events_arrive(tmp_path):
    submit = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"
    options = ["--stall-after", "2", "--on-stall", "kill", "--out", "record"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*OOMLESS, "run", *options, "--", sys.executable, "-c", submit], cwd=tmp_path, **pipes
    ) as job:
        task = "from _oomless_probe.channel import emit; from _oomless_probe.events.training import Progress as P\n"
        task += "import time; emit(P('train', 1, 1, 1)); time.sleep(4)"
        subprocess.run([sys.executable, "-c", task], env=json.loads(job.stdout.readline()), check=True)
        assert b"out of sight" in job.communicate()[1] and job.returncode == 0
