"""A sandboxed job sees just what it would see for real, and the user's files stay as they were."""

from __future__ import annotations

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

import oomless
from oomless.rehearse.sandbox import remove_tree

TARGETS = Path(__file__).parent / "targets"
NOBODY = 65534
SEEDS = 12
FILES = """
    project/checkpoints/last.pt project/checkpoints/best.pt project/checkpoints/epoch1.pt
    project/checkpoints/step100/model.bin project/config.yaml project/notes.txt project/data/array.bin
    project/deep/1/2/3/4/5/6/7/leaf project/deep2/1/2/3/4/5/6/7/leaf project/native/a project/native/b
    project/static/overwritten project/static/deleted project/static/renamed project/static/kept
    project/static/untouched project/static/sub/file
    outside/store/weights.pt outside/log.txt outside/linked.txt outside/long.txt outside/held.txt
""".split()  # noqa: SIM905

# name: (forced mechanism, system calls that are refused, whether to drop root, the phrase expected)
SETTINGS = {
    "namespace": ("namespace", "", False, "namespace"),
    "redirect": ("redirect", "", False, "seccomp"),
    "namespaces denied": ("", "unshare,mount", False, "seccomp"),
    "namespaces and Landlock denied": ("", "unshare,mount,landlock,openat2", False, "seccomp"),
    "seccomp denied": ("", "seccomp", False, "namespace"),
    "namespace without root": ("namespace", "", True, "namespace"),
    "namespaces denied without root": ("", "unshare,mount", True, "seccomp"),
}


def build_project(top: Path) -> Path:
    for name in FILES:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"old {name}")
    (top / "project/latest").symlink_to("checkpoints/last.pt")
    (top / "project/store").symlink_to(top / "outside/store")
    with closing(sqlite3.connect(top / "project/runs.db")) as database:
        database.executescript("create table runs (id); insert into runs values (1)")
    return top / "project"


def build_random_trees(top: Path) -> Path:
    def grow(folder: Path, chance: random.Random, depth: int) -> None:
        folder.mkdir(parents=True)
        for name in "abc":
            kind = chance.choice(["folder"] * 2 * depth + ["file", "file", "link", "none"])
            if kind == "folder":
                grow(folder / name, chance, depth - 1)
            elif kind == "file":
                (folder / name).write_text(f"old {chance.random()}")
            elif kind == "link":
                (folder / name).symlink_to(chance.choice(["a", "b/c", folder / "b"]))

    for seed in range(SEEDS):
        grow(top / f"{seed}/1/2/3", random.Random(seed), 3)
    return top


@pytest.fixture(scope="module")
def tools() -> Iterator[Path]:
    """The targets and the package, where any user can read them."""
    folder = Path(tempfile.mkdtemp(prefix="oomless test, "))
    folder.chmod(0o755)
    package = Path(oomless.__file__).parent
    shutil.copytree(TARGETS, folder, dirs_exist_ok=True)
    shutil.copytree(package / "rehearse/sandbox", folder / "oomless/rehearse/sandbox")
    shutil.copy(package / "errors.py", folder / "oomless")
    (folder / "oomless/__init__.py").touch()
    compiler = ["cc", "-D_GNU_SOURCE", str(TARGETS / "static_program.c"), "-o", str(folder / "program")]
    if subprocess.run([*compiler, "-static"], capture_output=True).returncode:  # no static C library is installed
        subprocess.run(compiler, check=True)
    yield folder
    remove_tree(folder)


def python_for(user: dict) -> str:
    for python in (sys.executable, "/usr/bin/python3"):
        check = ["env", python, "-c", "import sqlite3, sys; assert sys.version_info >= (3, 10)"]
        if subprocess.run(check, capture_output=True, cwd="/", **user).returncode == 0:
            return python
    pytest.skip("no Python that another user may run")


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("work", ["file_work", "random_work"])
def test_job_sees_what_a_real_run_sees_and_changes_nothing(setting, work, tools, fingerprint):
    forced, denied, drop_root, phrase = SETTINGS[setting]
    if drop_root and os.geteuid() != 0:
        pytest.skip("the other settings already run without root")
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if drop_root else {}
    if phrase == "namespace" and subprocess.run(["unshare", "-Urm", "true"], capture_output=True, **user).returncode:
        pytest.skip("user namespaces are denied here")
    python = python_for(user)
    area = Path(tempfile.mkdtemp(dir=tools))
    build = build_project if work == "file_work" else build_random_trees
    real, rehearsed = build(area / "real"), build(area / "rehearsed")
    if drop_root:
        subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", area], check=True)
    before = fingerprint(area / "rehearsed")

    job = [python, tools / f"{work}.py", *([tools / "program"] if work == "file_work" else ["0", str(SEEDS)])]
    driver = [*([python, tools / "deny.py", denied] if denied else []), python, tools / "drive.py", area / "scratch"]
    env = {"PATH": "/usr/bin:/bin", "OOMLESS_ISOLATION": forced}
    expected = subprocess.run(job, cwd=real, env=env, capture_output=True, text=True, check=True, **user)
    seen = subprocess.run([*driver, *job], cwd=rehearsed, env=env, capture_output=True, text=True, **user)

    assert fingerprint(area / "rehearsed") == before
    assert seen.returncode == 0, seen.stderr
    assert seen.stdout.splitlines() == expected.stdout.splitlines()
    assert phrase in seen.stderr
    assert not (area / "scratch").exists()


@pytest.mark.parametrize("forced", ["", "namespace", "redirect"])
@pytest.mark.parametrize("namespaces", [["--mount"], ["--mount", "--map-root-user"]])
def test_volumes_inside_the_working_folder(namespaces, forced, tmp_path):
    if subprocess.run(["unshare", *namespaces, "true"], capture_output=True).returncode:
        pytest.skip("this kind of namespace is denied here")
    job = """
        echo new > 'a volume/saved'; mv last.pt old.pt; echo new > last.pt; echo new 2> /dev/null > readonly/file || :
        cat 'a volume/saved' last.pt old.pt readonly/file
    """
    script = """
        mkdir work; cd work; mkdir 'a volume' readonly; mount -t tmpfs none 'a volume'; mount -t tmpfs none readonly
        echo old | tee 'a volume/saved' last.pt > readonly/file; mount -o remount,bind,ro readonly
        "$@"; echo afterwards; cat 'a volume/saved' *.pt readonly/file
    """
    driver = [sys.executable, TARGETS / "drive.py", tmp_path / "scratch", "sh", "-ec", job]
    command = ["unshare", *namespaces, "sh", "-ec", script, "sh", *driver]
    seen = subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "OOMLESS_ISOLATION": forced}, text=True)
    assert seen.split() == ["new", "new", "old", "old", "afterwards", "old", "old", "old"]


def test_refuses_and_names_the_opt_out_where_nothing_works(tmp_path):
    denied = [sys.executable, TARGETS / "deny.py", "unshare,mount,seccomp"]
    command = [*denied, sys.executable, TARGETS / "drive.py", tmp_path / "scratch", "touch", tmp_path / "ran"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "--no-isolation" in done.stderr
    assert "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == []
