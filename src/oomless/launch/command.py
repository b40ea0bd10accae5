"""Checks that a job's command can be started."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import UserError


def check_command(command: Sequence[str], cwd: Path, environment: Mapping[str, str]) -> None:
    if not command:
        raise UserError("No command was given.", "Put it after two dashes, as in: -- python train.py")
    program, path = command[0], os.pathsep.join(str(cwd / folder) for folder in os.get_exec_path(environment))
    if shutil.which(cwd / program if os.sep in program else program, path=path) is not None:
        return
    if os.path.isfile(cwd / program):
        raise UserError(f"{program} is not executable.", f"Name its interpreter, as in: -- python {program}")
    if "=" in program:
        raise UserError(f"{program} is not a command.", f"To set a variable, write: -- env {program} ...")
    raise UserError(f"The command {program} was not found.", "Activate the job's environment, or give a full path.")
