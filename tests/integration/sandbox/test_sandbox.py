"""What the supervisor of a rehearsal relies on: processes, shared folders, sizes, frozen states and cleaning up."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from oomless.errors import UserError
from oomless.rehearse.sandbox import Sandbox, remove_tree

TARGETS = Path(__file__).parent / "targets"
MIB = 1 << 20


@pytest.fixture
def users_shm() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def test_job_keeps_its_pid_and_user_and_can_be_watched_and_signalled(sandbox):
    with sandbox() as job, job.start("sh", "-c", "echo $$ $(id -u); read _") as process:
        assert process.stdout.readline().split() == [str(process.pid), str(os.getuid())]
        assert "Pss:" in Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        assert os.readlink(f"/proc/{process.pid}/fd/1").startswith("pipe:")
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_only_writable_folders_change(sandbox, users_shm):
    Path("record").mkdir()
    Path("mine").write_text("old")
    Path("record/link").symlink_to("../mine")
    with sandbox(writable=[Path("record"), users_shm]) as job:
        job.shell(f"echo a > record/a; echo b > {users_shm}/b; echo c > c; echo new > record/link; mv mine record/m")
    assert Path("record/a").read_text() + (users_shm / "b").read_text() == "a\nb\n"
    assert sorted(os.listdir()) == ["mine", "record"]
    assert Path("mine").read_text() == "old"


def test_shared_memory_has_the_real_size_and_only_the_jobs_files_go(sandbox, users_shm, mechanism):
    (users_shm / "cache").write_text("the user's")
    own = f"{users_shm}-job"
    with sandbox() as job:
        script = f"cat {users_shm}/cache; rm -r {users_shm}; head -c {MIB} /dev/zero > {own}; stat -f -c ' %b' /dev/shm"
        assert job.shell(script) == f"the user's {os.statvfs('/dev/shm').f_blocks}\n"
        assert job.shm_bytes() == (pytest.approx(MIB, rel=0.1) if mechanism == "namespace" else None)
        assert job.used_bytes() < MIB
    assert (users_shm / "cache").read_text() == "the user's"
    assert not os.path.exists(own)
    assert not list(Path("/dev/shm").glob(f".oomless-*/tree/{Path(own).name}"))


@pytest.mark.parametrize("mechanism", ["redirect"], indirect=True)
def test_shared_memory_of_a_killed_rehearsal_is_swept_and_a_live_ones_is_not(sandbox, users_shm):
    with sandbox() as live:
        live.shell(f"echo alive > {users_shm}/file")
        (written,) = Path("/dev/shm").glob(f".oomless-*/tree/{users_shm.name}")
        abandoned = tempfile.mkdtemp(prefix=".oomless-", dir="/dev/shm")
        for store in (abandoned, written.parent.parent):
            os.utime(store, (0, 0))
        with sandbox():
            assert not os.path.exists(abandoned)
        assert live.shell(f"cat {users_shm}/file") == "alive\n"


def test_scratch_is_measured_hidden_and_removed(sandbox, tmp_path):
    Path("large").write_bytes(bytes(4 * MIB))
    with sandbox() as job:
        job.shell(f"cat large > /dev/null; rm large; head -c {2 * MIB} /dev/zero > new; find {tmp_path} > /dev/null")
        assert job.used_bytes() == pytest.approx(2 * MIB, rel=0.4)
        job.shell("mkdir -p locked/inner; touch locked/inner/file; chmod 0 locked/inner locked")
    assert os.listdir(tmp_path) == ["work"]


def test_a_frozen_state_survives_later_writes_and_can_be_used_twice(sandbox, tmp_path, users_shm):
    for name in ("kept", "deleted", "moved"):
        Path(name).write_text(f"{name}\n")
    first = f"rm deleted; mv moved there; echo one > last.pt; echo shm > {users_shm}/a; echo saved; read _"
    with sandbox() as job, job.start("sh", "-ec", f"{first}; echo two 1<> last.pt; rm kept") as process:
        assert process.stdout.readline() == "saved\n"
        job.freeze(tmp_path / "frozen")
        process.communicate("\n")
        assert job.shell("cat last.pt") == "two\n"
    for attempt in ("first", "second"):
        record = tmp_path / attempt / "record"
        record.mkdir(parents=True)
        with sandbox(base=tmp_path / "frozen", writable=[record]) as job:
            seen = job.shell(f"ls; cat last.pt there {users_shm}/a; echo junk 1<> last.pt; touch {record}/event")
        assert seen.split() == ["kept", "last.pt", "there", "one", "moved", "shm"]
        assert (record / "event").exists()
    remove_tree(tmp_path / "frozen")
    assert not (tmp_path / "frozen").exists()


def test_only_harmless_devices_exist(sandbox):
    harmless = {"null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm", "fd"}
    harmless |= {"stdin", "stdout", "stderr"}
    names = [*os.listdir("/dev"), "nvidia0", "nvidiactl"]
    probe = "import os, pty, sys; pty.openpty(); print(*(n for n in sys.argv[1:] if os.path.exists('/dev/' + n)))"
    with sandbox() as job:
        assert {"null", "urandom"} <= set(job.output(sys.executable, "-c", probe, *names).split()) <= harmless
        assert job.shell("mknod device c 1 3 2> /dev/null || echo refused") == "refused\n"


def test_signals_do_not_fail_file_calls(sandbox):
    script = """if True:
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        for _ in range(300):
            os.mkdir("a"); open("a/f", "x").close(); os.rename("a", "b"); os.getcwd(); os.path.realpath("b/f")
            assert os.listdir("b") == ["f"]
            os.remove("b/f"); os.rmdir("b")
        signal.setitimer(signal.ITIMER_REAL, 0)
        print("done")
    """
    with sandbox() as job:
        assert job.output(sys.executable, "-c", script) == "done\n"


def test_torchrun_gloo_and_loader_workers(sandbox, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    Path("last.pt").write_text("the user's")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    with sandbox() as job:
        assert job.output(*torchrun, str(TARGETS / "distributed.py")) == "total 16000.0\n" * 2
        assert job.refused_connections() == []
    assert Path("last.pt").read_text() == "the user's"


@pytest.mark.parametrize("enabled", [True, False])
def test_trackers_are_off_and_other_preloads_stay(enabled, tmp_path):
    given = {"WANDB_MODE": "online", "MLFLOW_TRACKING_URI": "https://mlflow.invalid", "LD_PRELOAD": "libm.so.6"}
    with Sandbox(tmp_path / "scratch", writable=[], enabled=enabled) as sandbox:
        command, env = sandbox.wrap([shutil.which("env")], given)
        seen = dict(line.split("=", 1) for line in subprocess.check_output(command, env=env, text=True).splitlines())
    assert seen["LD_PRELOAD"].startswith("libm.so.6")
    assert seen["MLFLOW_TRACKING_URI"].startswith((tmp_path / "scratch").as_uri())
    modes = [seen[name] for name in ("WANDB_MODE", "COMET_MODE", "NEPTUNE_MODE", "CLEARML_OFFLINE_MODE")]
    assert modes == ["disabled", "offline", "offline", "1"]


def test_an_unknown_mechanism_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("OOMLESS_ISOLATION", "chroot")
    with pytest.raises(UserError, match="chroot"), Sandbox(tmp_path / "scratch", writable=[]):
        pass


def test_remove_tree_follows_no_link_and_goes_deeper_than_a_path_can(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/file").touch()
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/link").symlink_to(tmp_path / "kept")
    subprocess.run(["mkdir", "-p", "/".join(["x" * 200] * 30)], cwd=tmp_path / "tree", check=True)
    remove_tree(tmp_path / "tree")
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "kept", tmp_path / "kept/file"]
