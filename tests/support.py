"""Runs the real `oomless` command for tests."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from oomless.virtual.machine import VirtualMachine
from oomless.virtual.spec import parse_spec

OOMLESS = [sys.executable, "-m", "oomless"]
COMMANDS = ("check", "run")
MIB = 1 << 20
NO_HEAP_GAPS = {"MALLOC_MMAP_THRESHOLD_": "65536"}  # those that malloc leaves differ from run to run
# Set it to test against the Python and torch of another environment.
PYTHON = os.environ.get("OOMLESS_TEST_PYTHON", sys.executable)
OLD_PYTHON = os.environ.get("OOMLESS_TEST_OLD_PYTHON")
needs_old_python = pytest.mark.skipif(not OLD_PYTHON, reason="`make test-oldest-probe` runs this on Python 3.8")


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def report(self):
        assert (self.folder / "report.json").exists(), self.stdout + self.stderr
        return json.loads((self.folder / "report.json").read_text())

    @property
    def output(self):
        """What the job printed."""
        return (self.folder / "output.log").read_text(errors="replace")

    @property
    def causes(self):
        return [finding["cause"] for finding in self.report["findings"]]

    def __repr__(self):
        log = self.output[-3000:] if (self.folder / "output.log").exists() else ""
        return f"exit {self.status}\n{self.stdout}{self.stderr}{log}"


def oomless(subcommand, *arguments, cwd, env=None, **options):
    """`oomless SUBCOMMAND --out CWD/record ARGUMENTS...`, run in `cwd`."""
    folder = Path(cwd) / "record"
    done = subprocess.run(
        [*OOMLESS, subcommand, "--out", str(folder), *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "OMP_NUM_THREADS": "1", "COLUMNS": "200", **(env or {})},
        capture_output=True,
        text=True,
        **options,
    )
    return Result(done.returncode, done.stdout, done.stderr, folder)


def check(script, *script_arguments, cwd, gpu="t4", options=(), env=None, need=False):
    """`oomless check --gpu GPU OPTIONS... -- python SCRIPT SCRIPT_ARGUMENTS...`, with --first-failure unless `need`"""
    options = [*options, *["--first-failure"] * (not need)]
    return oomless("check", "--gpu", gpu, *options, "--", PYTHON, script, *script_arguments, cwd=cwd, env=env)


def on_virtual_gpus(gpu, folder):
    """The variables that put the CUDA stub under whatever is started with them."""
    return VirtualMachine(parse_spec(gpu), Path(folder) / "gpus").environment(os.environ)


def run(script, *script_arguments, cwd, gpu=None, options=(), env=None, **more):
    """`oomless run OPTIONS... -- python SCRIPT SCRIPT_ARGUMENTS...`, on virtual GPUs if `gpu` names any."""
    env = {**(on_virtual_gpus(gpu, cwd) if gpu else {}), "OMP_NUM_THREADS": "1", "COLUMNS": "200", **(env or {})}
    return oomless("run", *options, "--", PYTHON, script, *script_arguments, cwd=cwd, env=env, **more)


def under(command, script, *script_arguments, cwd, gpu=None, options=()):
    """`check` or `run`, as `command` says. Either ends a job that hangs, if the options give --stall-after."""
    if command == "check":
        return check(script, *script_arguments, cwd=cwd, gpu=gpu or "t4", options=options)
    kill = ["--on-stall", "kill"] if "--stall-after" in options else []
    return run(script, *script_arguments, cwd=cwd, gpu=gpu, options=[*options, *kill])


def line_of(script, text):
    """The number of the one line of `script` that contains `text`."""
    (number,) = [n for n, line in enumerate(Path(script).read_text().splitlines(), 1) if text in line]
    return number
