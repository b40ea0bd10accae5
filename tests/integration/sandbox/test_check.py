"""`oomless check` leaves checkpoints byte for byte as they were."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import support

TARGETS = Path(__file__).parent / "targets"


@pytest.mark.parametrize("denied", ["", "unshare,mount"], ids=["as it is", "namespaces denied"])
def test_checkpoints_survive_a_script_that_rotates_them(denied, tmp_path, fingerprint, monkeypatch):
    folders = [tmp_path / "work/checkpoints", tmp_path / "archive"]
    for folder in folders:
        (folder / "step1").mkdir(parents=True)
        for name in ("last.pt", "best.pt", "epoch1.pt", "step1/model.pt"):
            (folder / name).write_text(f"weeks of training: {name}")
    before = [fingerprint(folder) for folder in folders]
    if denied:
        monkeypatch.setattr(support, "OOMLESS", [sys.executable, str(TARGETS / "deny.py"), denied, *support.OOMLESS])

    result = support.check(TARGETS / "rotate.py", folders[1], cwd=tmp_path / "work")

    assert [fingerprint(folder) for folder in folders] == before
    assert result.output.count("['best.pt'] ['bias', 'weight']") == 2, result
    assert result.report["failure"] is None, result
    assert sorted(path.name for path in (tmp_path / "work").iterdir()) == ["checkpoints", "record"]


def test_ctrl_c_leaves_no_process_and_no_scratch_data(mechanism, tmp_path):
    (tmp_path / "tmp").mkdir()
    script = """if True:
        import os, socket, subprocess, sys
        open("junk.pt", "w").write("junk")
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        test = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        test.sendall(f"{os.getpid()} {daemon.pid}".encode())
        daemon.wait()
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = [sys.executable, "-c", script, str(server.getsockname()[1])]
        command = [*support.OOMLESS, "check", "--gpu", "t4", "--out", "record", "--", *job]
        env = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
        with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.DEVNULL) as oomless:
            server.settimeout(120)
            with server.accept()[0] as connection:
                pids = connection.recv(100).decode().split()
            oomless.send_signal(signal.SIGINT)
    assert [os.path.exists(f"/proc/{pid}") for pid in pids] == [False, False]
    assert sorted(os.listdir(tmp_path)) == ["record", "tmp"]
    assert os.listdir(tmp_path / "tmp") == []


def test_a_refused_download_is_named_with_the_way_to_allow_it(tmp_path):
    script = "import urllib.request; urllib.request.urlopen('https://hub.invalid/weights.pt')"
    result = support.check("-c", script, cwd=tmp_path)
    assert result.status != 0, result
    assert "hub.invalid" in result.stdout, result
    assert "--allow-network" in result.stdout, result
