"""A job under `oomless run` must not be able to tell, and neither must whoever started it."""

import contextlib
import fcntl
import json
import os
import pty
import re
import resource
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import psutil
import pytest
from support import OLD_PYTHON, OOMLESS, needs_old_python, on_virtual_gpus, oomless

TARGETS = Path(__file__).parent / "targets"
TIME_STAMP = re.compile(r"\[W\d+ [\d:.]+")  # of a warning from torch's C++
COUNT_SIGNALS = """
import signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
print("ready", flush=True)
while not seen: time.sleep(0.02)
time.sleep(0.8)
print("signals:", len(seen))
"""


def watched(folder, code, *arguments):
    return [*OOMLESS, "run", "--out", str(folder / "record"), "--", sys.executable, "-c", code, *map(str, arguments)]


def explain(folder):
    return json.loads(subprocess.check_output([*OOMLESS, "explain", "--json", folder / "record"]))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_arguments_input_descriptors_output_and_status(tmp_path):
    code = """
import os, sys
print(sys.argv[2:], input(), os.read(int(sys.argv[1]), 9), flush=True)
os.write(1, b"\\xff\\r"); os.write(2, b"to stderr\\n"); sys.exit(7)
"""
    readable, writable = os.pipe()
    os.write(writable, b"extra")
    command = watched(tmp_path, code, readable, "--out", "a b", "", "$HOME")
    done = subprocess.run(command, input=b"typed\n", capture_output=True, pass_fds=[readable])
    assert (done.returncode, done.stdout) == (7, b"['--out', 'a b', '', '$HOME'] typed b'extra'\n\xff\r")
    assert done.stderr.startswith(b"to stderr\n") and b"exit status 7" in done.stderr
    log = (tmp_path / "record" / "output.log").read_bytes()
    assert b"typed" in log and b"to stderr" in log and b"exit status" not in log


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV])
def test_death_by_a_signal_is_passed_on_and_explained(tmp_path, number):
    assert subprocess.run(watched(tmp_path, f"import os; os.kill(os.getpid(), {number:d})")).returncode == -number
    assert explain(tmp_path)["verdict"] == "fails"


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGUSR1, os.kill), (signal.SIGURG, os.kill), (signal.SIGTERM, os.killpg)]
)
def test_a_signal_arrives_once(tmp_path, number, send):
    command = watched(tmp_path, COUNT_SIGNALS, int(number))
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as job:
        assert job.stdout.readline() == b"ready\n"
        send(job.pid, number)
        assert (job.stdout.read(), job.wait()) == (b"signals: 1\n", 0)


def test_a_closed_pipe_reaches_the_job(tmp_path):
    command = [*OOMLESS, "run", "--out", tmp_path / "record", "--", "yes"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        job.stdout.readline()
        job.stdout.close()
    assert job.returncode == -signal.SIGPIPE


def test_the_job_outlives_a_killed_oomless_and_the_record_is_readable(tmp_path):
    command = watched(tmp_path, "print('ready', flush=True); print(input())")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"ready\n"
        job.kill()
        job.wait()
        assert job.communicate(b"still here\n")[0] == b"still here\n"
    assert (tmp_path / "record" / "output.log").read_text() == "ready\nstill here\n"
    report = explain(tmp_path)
    assert report["verdict"] == "unsure" and "no end" in report["unsure_because"][0]


@pytest.mark.parametrize("room", [0, 600])
def test_a_full_disk_does_not_touch_the_job(tmp_path, room):
    done = subprocess.run(
        watched(tmp_path, "print('x' * 99999); raise SystemExit(5)"),
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (done.returncode, len(done.stdout)) == (5, 100_000), done.stderr
    assert b"oomless: " in done.stderr and b"Traceback" not in done.stderr


def test_an_existing_sitecustomize_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 1")
    code = "import sitecustomize, sys; print(sitecustomize.MINE, sys.path)"
    env = {"PYTHONPATH": str(tmp_path)}
    bare = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, **env}, text=True)
    assert oomless("run", "--", sys.executable, "-c", code, cwd=tmp_path, env=env).stdout == bare


def test_a_reused_folder_holds_only_the_new_job(tmp_path):
    oomless("run", "--", "sh", "-c", "echo first; exit 9", cwd=tmp_path)
    second = oomless("run", "--", "echo", "second", cwd=tmp_path)
    assert (second.output, second.report["failure"]) == ("second\n", None)


def test_a_node_that_failed_before_the_next_started_keeps_its_record(tmp_path):
    def node(rank, status):
        env = {"WORLD_SIZE": "2", "NODE_RANK": str(rank)}
        return oomless("run", "--", "sh", "-c", f"exit {status}", cwd=tmp_path, env=env).report["failure"]

    assert node(0, 9) and node(1, 0)
    assert node(0, 0) is None  # a place that is taken again starts a new job


@pytest.mark.parametrize("arguments", [[], ["--", "no-such-program"], ["--stall-after", "nan", "--", "true"]])
def test_usage_errors(tmp_path, arguments):
    result = oomless("run", *arguments, cwd=tmp_path)
    assert result.status == 2 and "Traceback" not in result.stderr


def as_without_oomless(folder, *command, env=None):
    env = {**(env or os.environ), "OMP_NUM_THREADS": "1"}
    bare = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    result = oomless("run", "--", *command, cwd=folder, env=env)
    assert (result.status, result.stdout) == (bare.returncode, bare.stdout), result
    assert TIME_STAMP.sub("", result.stderr).startswith(TIME_STAMP.sub("", bare.stderr))
    return result


def test_results_warnings_tracebacks_and_contexts_are_as_without_oomless(tmp_path):
    result = as_without_oomless(tmp_path, sys.executable, TARGETS / "seeded.py", env=on_virtual_gpus("t4", tmp_path))
    assert "CUDA is open: False" in result.stdout and "seeded.py" in result.stderr.split("UserWarning")[0]


def test_scripting_and_introspection_are_as_without_oomless_and_no_sample_is_read_twice(tmp_path):
    result = as_without_oomless(tmp_path, sys.executable, TARGETS / "curious.py", env=on_virtual_gpus("t4", tmp_path))
    assert result.status == 3 and "skipped a batch" in result.stdout, result
    assert [each["evidence"]["index"] for each in result.report["findings"] if each["cause"] == "large_sample"] == [9]


@needs_old_python
def test_the_oldest_python_and_torch_behave_as_without_oomless(tmp_path):
    result = as_without_oomless(tmp_path, OLD_PYTHON, TARGETS / "curious.py")
    assert result.status == 3 and b'"Fault"' not in next(result.folder.glob("nodes/*/events.jsonl")).read_bytes()


UNLIKE = {
    "fork": "import os\nif not os.fork(): os._exit(4)\nprint(os.wait()[1])",
    "exec": "import os, sys; os.execv(sys.executable, ['python', '-c', 'print(7); exit(9)'])",
    "closes all": "import os; os.closerange(3, 999); f = open('f', 'w+'); print(f.fileno(), f.read())",
    "one thread": "import os, threading; print(len(os.listdir('/proc/self/task')), threading.active_count())",
    "asyncio": "import asyncio; print(asyncio.run(asyncio.sleep(0, 'slept')))",
    "syntax error": "def",
}


@pytest.mark.parametrize("name", UNLIKE)
def test_scripts_without_torch_are_as_without_oomless(tmp_path, name):
    as_without_oomless(tmp_path, sys.executable, "-c", UNLIKE[name])


class Terminal:
    """An interactive shell, so that job control is real."""

    def __init__(self, folder):
        self.folder, self.seen = folder, ""
        self.pid, self.master = pty.fork()
        if self.pid == 0:
            os.chdir(folder)
            os.execvpe("sh", ["sh", "-i"], {**os.environ, "PS1": "prompt> ", "ENV": ""})
        self.resize(33, 77)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def start(self, code, *arguments, options=""):
        (self.folder / "job.py").write_text(code)
        job = " ".join(map(str, [sys.executable, "job.py", *arguments]))
        self.type(f"{' '.join(OOMLESS)} run {options} --out record -- {job}\n")

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        while text not in self.seen:
            assert select.select([self.master], [], [], 60)[0], self.seen
            self.seen += os.read(self.master, 4096).decode(errors="replace")
        before, _, self.seen = self.seen.partition(text)
        return before

    def job(self):
        return psutil.Process(self.pid).children(recursive=True)


@pytest.fixture
def terminal(tmp_path):
    shell = Terminal(tmp_path)
    yield shell
    for process in [*shell.job(), psutil.Process(shell.pid)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    os.waitpid(shell.pid, 0)
    os.close(shell.master)


def test_terminal_size_progress_bars_and_pdb(terminal):
    code = """
import os, time
print("terminals", *map(os.isatty, (0, 1, 2)), tuple(os.get_terminal_size(1)))
print("\\r50%", end="", flush=True)
while os.get_terminal_size(2).columns != 120: time.sleep(0.02)
breakpoint()
print("done")
"""
    terminal.start(code, options="--stall-after 1 --on-stall kill")
    terminal.expect("terminals True True True (77, 33)\r\n\r50%")
    terminal.resize(40, 120)
    terminal.expect("(Pdb) ")
    time.sleep(2)  # a prompt is no stall
    terminal.type("p 6 * 7\n")
    terminal.expect("42")
    terminal.type("c\n")
    terminal.expect("done")


def test_ctrl_z_stops_the_job_and_ctrl_c_arrives_once(terminal):
    terminal.start(COUNT_SIGNALS, int(signal.SIGINT))
    terminal.expect("ready")
    terminal.type("\x1a")
    terminal.expect("prompt> ")
    wait_until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in terminal.job()))
    terminal.type("fg\n")
    wait_until(lambda: all(process.status() != psutil.STATUS_STOPPED for process in terminal.job()))
    terminal.type("\x03")
    terminal.expect("signals: 1")
