"""Small hosts for tests: a cgroup below the test's own, and a /dev/shm in a user namespace of its own."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from support import OOMLESS, Result


def _launcher(prefix, folder):
    def launch(subcommand, *arguments):
        command = [*prefix, *OOMLESS, subcommand, "--out", folder / "record", *arguments]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "COLUMNS": "200"}
        done = subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr, folder / "record")

    return launch


@pytest.fixture
def with_small_shm(tmp_path):
    """Runs oomless where /dev/shm has 16 MiB."""
    script = 'mount -t tmpfs -o size=16m tmpfs /dev/shm && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this machine allows no user namespaces")
    return _launcher(prefix, tmp_path)


@pytest.fixture
def with_small_cgroup(tmp_path):
    """Runs oomless where it and its job may have 1 GiB of RAM."""
    membership = Path("/proc/self/cgroup").read_text()
    old = re.search(r":memory:(.*)", membership)
    own = f"/sys/fs/cgroup/memory{old[1]}" if old else "/sys/fs/cgroup" + membership.strip().rpartition(":")[2]
    group = Path(own) / f"oomless-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error.strerror}")
    try:
        limit = group / ("memory.limit_in_bytes" if old else "memory.max")
        if not limit.exists() or "\n/" in Path("/proc/swaps").read_text():
            pytest.skip("the cgroup has no memory controller, or swap would hide its limit")
        limit.write_text(str(1 << 30))
        yield _launcher(["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"], tmp_path)
    finally:
        deadline = time.monotonic() + 20
        while (group / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.1)
        group.rmdir()
