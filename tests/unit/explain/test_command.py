"""`oomless explain` as a user runs it."""

import bz2
import gzip
import json
import lzma
import os
import pickle
import random
import subprocess
import sys

import pytest
from log_samples import SAMPLES, old_oom, steps, traceback
from snapshot_samples import snapshot
from support import OOMLESS, oomless

LOG = SAMPLES["fragmented"][0].encode()
NOISE = random.Random(0).randbytes(20000)


def explain(data, folder, name="input"):
    (folder / name).write_bytes(data)
    return oomless("explain", name, cwd=folder)


def test_a_log_gives_a_screen_and_a_page(tmp_path):
    result = explain(SAMPLES["full"][0].encode(), tmp_path)
    assert (result.status, result.causes) == (0, ["too_large"])
    assert result.stdout.startswith("✗ The job ran out of GPU memory, asking for 512 MiB\n")
    assert "/srv/net.py:12   return self.body(x)" in result.stdout
    assert "/srv/net.py:12" in (result.folder / "report.html").read_text()


@pytest.mark.parametrize(
    "data", [bz2.compress(LOG), lzma.compress(pickle.dumps(snapshot(oom=True)))], ids=["log", "snapshot"]
)
def test_standard_input_gives_json_and_needs_no_torch(tmp_path, data):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    env = {**os.environ, "PYTHONPATH": str(tmp_path), "XDG_STATE_HOME": str(tmp_path / "state")}
    done = subprocess.run([*OOMLESS, "explain", "--json", "-"], input=data, capture_output=True, check=True, env=env)
    report = json.loads(done.stdout)
    assert (report["schema"], report["findings"][0]["cause"]) == (1, "fragmentation")
    assert not (tmp_path / "state").exists()


def test_a_home_that_cannot_be_written_costs_only_the_page(tmp_path):
    (tmp_path / "file").touch()
    env = {**os.environ, "XDG_STATE_HOME": str(tmp_path / "file"), "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*OOMLESS, "explain", "-"], input=LOG, capture_output=True, check=True, env=env)
    assert done.stdout.startswith(b"x The job ran out of GPU memory")


def test_a_truncated_archive_is_read_as_far_as_it_goes(tmp_path):
    result = explain(gzip.compress(LOG + b"\n" + steps(3000).encode())[:-900], tmp_path)
    assert (result.status, result.causes) == (0, ["fragmentation"])
    assert "truncated" in result.stdout


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b" \r\n\n", "holds no output"),
        (NOISE, "binary file"),
        (b"PK\x03\x04" + bytes(99), "binary file"),
        (gzip.compress(steps(3000).encode())[:-900], "truncated"),
        (pickle.dumps(snapshot())[:-90], "truncated"),
    ],
    ids=["empty", "blank", "noise", "zip", "cut gzip", "cut snapshot"],
)
def test_bad_input_gets_a_message(tmp_path, data, message):
    result = explain(data, tmp_path)
    assert (result.status, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_a_snapshot_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.write(b"\x80\x04")
        file.truncate(1 << 36)
    assert "the limit for a snapshot is 512 MiB" in oomless("explain", "big", cwd=tmp_path).stderr


@pytest.mark.parametrize("protocol", [0, 4])
def test_a_pickle_is_never_run(tmp_path, protocol):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    result = explain(pickle.dumps(Maker(), protocol), tmp_path, "memory.pickle")
    assert (result.status, "ran none of it" in result.stderr) == (2, True)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Nothing to explain"),
        (("a", "--pid", 1), "Both"),
        (("\x1b[2Jgone\udcff",), r"read \x1b[2Jgone\xff: No such"),
    ],
)
def test_bad_arguments_get_a_message(tmp_path, arguments, message):
    result = oomless("explain", *arguments, cwd=tmp_path)
    assert (result.status, message in result.stderr) == (2, True), result


def test_a_scripts_name_stays_one_word_in_the_next_command(tmp_path):
    report = explain(traceback(old_oom(), ("my $HOME; job.py", 3, "<module>", "f()")).encode(), tmp_path).report
    words = report["next_commands"][0].removeprefix("oomless")
    echoed = subprocess.run(
        f"{sys.executable} -c 'import sys; print(sys.argv[-2])' {words}", shell=True, capture_output=True
    )
    assert echoed.stdout == b"my $HOME; job.py\n"
