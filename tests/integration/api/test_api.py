"""`oomless.check` and `oomless.fit` from Python, and `--json`."""

import concurrent.futures
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import support
from support import line_of

import oomless

JOB = Path(__file__).parent / "targets" / "job.py"
SLEEPER = [sys.executable, "-c", "import sys; sys.exit(len(sys.stdin.read()))"]


def process_state():
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    return handlers, signal.pthread_sigmask(signal.SIG_BLOCK, ()), dict(os.environ), os.getcwd()


def test_two_checks_at_once_leave_the_caller_and_its_children_alone(tmp_path, capfd):
    before, children = process_state(), set(psutil.Process().children(recursive=True))
    both_running, later = threading.Barrier(2), []

    def check(name, ballast):
        (folder := tmp_path / name).mkdir()
        statuses = []

        def on_progress(status):
            if not statuses:
                both_running.wait(120)
                later.append(subprocess.Popen(SLEEPER, stdin=subprocess.PIPE))
            statuses.append(status)

        options = {"cwd": folder, "env": {"BALLAST": ballast}, "out": folder / "record", "progress": on_progress}
        return oomless.check([sys.executable, JOB, name], "t4", **options)

    earlier, ended = subprocess.Popen(SLEEPER, stdin=subprocess.PIPE), subprocess.Popen(["sh", "-c", "exit 7"])
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        fits, fails = threads.map(check, ["small", "large"], ["2", "20"])

    assert (fits.verdict, fits.gaps, fits.command[-1]) == ("ok", [], "small")
    assert fits.gpus[0].peak_allocated_bytes == pytest.approx(2 << 30, rel=0.02)
    assert f"ran in {tmp_path / 'small'} with ['small']" in (fits.folder / "output.log").read_text()
    assert (fails.verdict, fails.failure.requested_bytes) == ("fails", 20 << 30)
    assert fails.failure.line == line_of(JOB, "# the ballast")
    assert json.loads((fails.folder / "report.json").read_text()) == json.loads(fails.to_json())
    assert fails.headline in str(fails) and "Runs out of GPU memory" in fails._repr_html_()

    assert ended.wait() == 7  # nobody else has collected its status
    for child in (earlier, *later):
        child.communicate(b"alive")
    assert [child.returncode for child in (earlier, *later)] == [5, 5, 5]
    assert set(psutil.Process().children(recursive=True)) <= children
    assert process_state() == before
    assert capfd.readouterr() == ("", "")


def test_an_interrupt_ends_the_job_and_keeps_the_report_so_far(tmp_path):
    job = [sys.executable, "-c", "import os, time; print(os.getpid(), flush=True); time.sleep(300)"]
    log = tmp_path / "record" / "output.log"

    def interrupt(_status):
        if log.exists() and log.read_text():
            raise KeyboardInterrupt

    with pytest.raises(oomless.Interrupted) as caught:
        oomless.check(job, "t4", cwd=tmp_path, out=log.parent, progress=interrupt)
    report = caught.value.report
    assert report.verdict == "unsure" and "interrupted" in [gap.code for gap in report.gaps]
    assert not psutil.pid_exists(int(log.read_text()))


def test_fit_works_from_a_thread(tmp_path, capfd):
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        command = f"'{sys.executable}' '{JOB}'"
        report = threads.submit(oomless.fit, command, "t4", cwd=tmp_path, out=tmp_path / "record").result()
    assert (report.verdict, report.search.rehearsals, report.plan) == ("ok", 1, [])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu": "t5"}, "no GPU named"),
        ({"gpu": 4}, "`gpu` is 4"),
        ({"command": []}, "command"),
        ({"command": "python 'train.py"}, "Cannot read the command"),
        ({"command": "no-such-program"}, "no-such-program"),
        ({"cwd": "/no/such/folder"}, "is not a folder"),
        ({"seconds": 0}, "above zero"),
        ({"values": "some"}, "`values` is 'some'"),
    ],
)
def test_bad_input_is_a_user_error(tmp_path, options, message):
    with pytest.raises(oomless.UserError, match=message):
        oomless.check(**{"command": "true", "gpu": "t4", "out": tmp_path / "record", **options})


@pytest.mark.parametrize("subcommand", ["check", "fit"])
def test_json_is_all_that_is_printed(tmp_path, subcommand):
    result = support.oomless(subcommand, "--json", "--gpu", "t4", "--", sys.executable, "-c", "print(1)", cwd=tmp_path)
    assert json.loads(result.stdout) == result.report
    assert (result.status, [gap["code"] for gap in result.report["gaps"]]) == (3, ["torch_not_seen"])
