"""Fixtures for running commands in a sandbox, under each mechanism."""

from __future__ import annotations

import os
import stat
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import pytest

from oomless.errors import UserError
from oomless.rehearse.sandbox import Sandbox


class Job(Sandbox):
    def start(self, *command: str) -> subprocess.Popen[str]:
        arguments, env = self.wrap(list(command), os.environ)
        return subprocess.Popen(arguments, env=env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def output(self, *command: str) -> str:
        with self.start(*command) as process:
            text, _ = process.communicate()
        assert process.returncode == 0, text
        return text

    def shell(self, script: str) -> str:
        return self.output("sh", "-ec", script)


@pytest.fixture(params=["namespace", "redirect"])
def mechanism(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> str:
    monkeypatch.setenv("OOMLESS_ISOLATION", request.param)
    try:
        with Sandbox(tmp_path / "trial", writable=[]):
            return request.param
    except UserError as error:
        pytest.skip(error.cause)


@pytest.fixture
def sandbox(mechanism: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Callable[..., Job]:
    """Makes sandboxes, and moves to an empty working folder."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return lambda writable=(), **options: Job(Path(tempfile.mkdtemp(dir=tmp_path)), writable=writable, **options)


@pytest.fixture(scope="session")
def fingerprint() -> Callable[[Path], dict]:
    """All that could change about a tree. The change time shows even a change that was undone."""

    def describe(path: Path) -> tuple:
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        return status.st_mode, status.st_ino, status.st_nlink, status.st_mtime_ns, status.st_ctime_ns, content

    return lambda top: {path: describe(path) for path in [top, *top.rglob("*")]}
