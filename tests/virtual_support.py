"""Runs programs on a bare virtual machine, with no probe: kernels compute nothing, and only small copies are true."""

import contextlib
import json
import os
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support import PYTHON

from oomless.virtual.machine import VirtualMachine
from oomless.virtual.spec import parse_spec

TARGETS = Path(__file__).parent / "integration" / "virtual" / "targets"


def machine_in(folder, spec):
    return VirtualMachine(parse_spec(spec), Path(folder) / "machine")


def environment_of(machine, **variables):
    return {**machine.environment(os.environ), "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1", **variables}


def run_on(machine, *command, **variables):
    environment = environment_of(machine, **variables)
    options = {"cwd": machine.folder.parent, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), env=environment, start_new_session=True, **options) as process:
        try:
            output = process.communicate(timeout=300)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(command, process.returncode, *output)


def checks_in(target):
    return re.findall(r"^def check_(\w+)", (TARGETS / target).read_text(), re.MULTILINE)


@dataclass
class Checked:
    """One run of a target whose `check_*` functions assert. See targets/checks.py."""

    machine: VirtualMachine
    done: subprocess.CompletedProcess

    def assert_passed(self, name, processes=1):
        outcomes = [json.loads(path.read_text()) for path in self.machine.folder.parent.glob(f"{name}.*.outcome")]
        assert outcomes == ["passed"] * processes, "\n".join([*outcomes, self.done.stderr[-3000:]])


def run_checks(target, folder, spec, *arguments, **variables):
    machine = machine_in(folder, spec)
    return Checked(machine, run_on(machine, PYTHON, TARGETS / target, *arguments, **variables))
