"""`explain` on a system that has none of Unix's own modules and names."""

import pickle
import subprocess
import sys
from pathlib import Path

from log_samples import SAMPLES
from snapshot_samples import snapshot

RECORDS = Path(__file__).parents[2] / "golden" / "records"
WITHOUT_UNIX = """
import os, signal, sys
import platformdirs  # which chooses its own module by sys.platform
for name in "fcntl resource pwd grp termios tty pty syslog".split():
    sys.modules[name] = None
for name in dir(signal):
    if name.startswith("SIG") and name[3:] not in "ABRT FPE ILL INT SEGV TERM _DFL _IGN".split():
        delattr(signal, name)
unix = "sched_ fork getuid geteuid getgid getpgid killpg setsid uname sysconf statvfs wait4 O_NONBLOCK O_CLOEXEC WIF"
for name in dir(os):
    if name.startswith(tuple(unix.split())):
        delattr(os, name)
from oomless.cli import main
for number, source in enumerate(sys.argv[1:]):
    main(["explain", source, "--out", f"out{number}"], standalone_mode=False)
"""


def test_logs_snapshots_and_records_need_nothing_of_unix(tmp_path):
    (tmp_path / "job.log").write_text(SAMPLES["full"][0])
    (tmp_path / "memory.pickle").write_bytes(pickle.dumps(snapshot(oom=True)))
    sources = ["job.log", "memory.pickle", *sorted(RECORDS.glob("run-*")), RECORDS / "check-many-ranks"]
    done = subprocess.run([sys.executable, "-c", WITHOUT_UNIX, *sources], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(list(tmp_path.glob("out*/report.html"))) == len(sources)
