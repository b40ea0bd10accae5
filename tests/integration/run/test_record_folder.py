"""The folder of --out: the user's own files in it, a job that clears it, two jobs in it, and a full disk."""

import json
import os
import resource
import subprocess
import sys

import pytest
from support import COMMANDS, OOMLESS, oomless

GPU = {"check": ["--gpu", "t4"], "run": []}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_users_own_reports_are_kept(tmp_path, command):
    folder = tmp_path / "record"
    folder.mkdir()
    own = {"report.json": '{"schema": 2, "accuracy": 0.9}', "report.html": "<!DOCTYPE html><title>Mine</title>"}
    for name, text in own.items():
        (folder / name).write_text(text)
    for status in (8, 9):
        result = oomless(command, *GPU[command], "--", "sh", "-c", f"exit {status}", cwd=tmp_path)
    assert {name: (folder / name).read_text() for name in own} == own
    assert "status 9" in json.loads((folder / "oomless-report.json").read_text())["headline"]
    assert "oomless-report.html" in result.stdout + result.stderr


CLEARS = """
import os, shutil, subprocess, sys
print("before", flush=True)
shutil.rmtree(sys.argv[1])
os.mkdir(sys.argv[1])
sys.exit(subprocess.call([sys.executable, "-c", "import torch; print('after'); raise KeyError('late')"]))
"""


@pytest.mark.parametrize("command", COMMANDS)
def test_a_job_may_clear_the_folder_that_holds_the_record(tmp_path, command):
    (tmp_path / "out").mkdir()
    job = [*GPU[command], "--out", "out/record", "--", sys.executable, "-c", CLEARS, "out"]
    result = oomless(command, *job, cwd=tmp_path)
    result.folder = tmp_path / "out" / "record"
    assert result.report["failure"]["message"] == "KeyError: 'late'", result
    assert result.output.startswith("before\nafter\n")


@pytest.mark.parametrize(("first", "second"), [("run", "run"), ("run", "check"), ("check", "check")])
def test_a_second_job_leaves_the_first_ones_record_alone(tmp_path, first, second):
    gate = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    waits = f"echo first; while kill -0 {gate.pid} 2>/dev/null; do sleep 0.05; done; exit 8"
    command = [*OOMLESS, first, *GPU[first], "--out", "record", "--", "sh", "-c", waits]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while not any(path.stat().st_size for path in tmp_path.glob("record/output.log")):
            assert job.poll() is None
        result = oomless(second, *GPU[second], "--", "sh", "-c", "echo second; exit 9", cwd=tmp_path)
        gate.communicate()
    assert (result.output, result.report["failure"]["message"]) == ("first\n", "first")
    (result.folder,) = tmp_path.glob("record/also-*")
    assert (result.output, result.report["failure"]["message"]) == ("second\n", "second")
    assert str(result.folder) in result.stdout + result.stderr


def test_each_machine_has_a_log_of_its_own_and_all_are_joined(tmp_path):
    for rank in "01":
        env = {"SLURM_NNODES": "2", "SLURM_PROCID": rank, "SLURM_JOB_ID": "5"}
        result = oomless("run", "--", "echo", rank, cwd=tmp_path, env=env)
    assert sorted(path.read_text() for path in result.folder.glob("nodes/*/output.log")) == ["0\n", "1\n"]
    assert result.output == "0\n1\n"


@pytest.mark.parametrize("room", [0, 3000])
def test_check_on_a_full_disk_says_so(tmp_path, room):
    done = subprocess.run(
        [*OOMLESS, "check", "--gpu", "t4", "--out", tmp_path / "record", "--", "true"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert done.returncode == 2 and "no room on the disk" in done.stderr and "Traceback" not in done.stderr, done.stderr
