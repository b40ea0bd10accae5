"""`oomless explain --pid` on jobs that were started without oomless."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from support import OOMLESS, line_of

PLAIN = Path(__file__).parent / "targets" / "plain.py"


@contextlib.contextmanager
def started(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as job:
        job.stdout.readline()
        try:
            yield job
        finally:
            job.kill()


def explain(pid):
    return json.loads(subprocess.check_output([*OOMLESS, "explain", "--json", "--pid", str(pid)]))


def test_python_job_shows_its_line_or_says_what_is_missing(tmp_path):
    with started(sys.executable, PLAIN, "pause", cwd=tmp_path) as job:
        report = explain(job.pid)
        assert job.poll() is None
    (thread,) = report["threads"]
    assert (report["verdict"], report["origin"], thread["pid"]) == ("unsure", "pid", job.pid)
    if thread["stack"]:
        assert thread["at"]["line"] in (line_of(PLAIN, "# pauses"), line_of(PLAIN, "os.path.exists"))
    else:  # tracing is not permitted here
        assert "SYS_PTRACE" in report["unsure_because"][-1]


def test_no_such_process():
    done = subprocess.run([*OOMLESS, "explain", "--pid", "99999999"], capture_output=True, text=True)
    assert done.returncode == 2 and "no process 99999999" in done.stderr
