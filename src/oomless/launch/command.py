"""Checks that a job's command can be started."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import UserError

_ASSIGNMENT = re.compile(r"\w+=")
_SHELL_SYNTAX = re.compile(r"[|&;<>]")


def check_command(command: Sequence[str], cwd: Path, environment: Mapping[str, str]) -> None:
    if not command:
        raise UserError("No command was given.", "Put it after two dashes, as in: -- python train.py")
    program, path = command[0], os.pathsep.join(str(cwd / folder) for folder in os.get_exec_path(environment))
    if shutil.which(cwd / program if os.sep in program else program, path=path) is not None:
        return
    if os.path.isfile(file := cwd / program):
        if os.access(file, os.X_OK):
            raise UserError(f"{program} is not on the PATH.", f"Write: -- {shlex.join([f'./{program}', *command[1:]])}")
        interpreter = "bash" if file.suffix in (".sh", ".bash", ".sbatch", ".slurm") else "python"
        raise UserError(
            f"{program} is not executable.",
            f"Run `chmod +x {shlex.quote(program)}`, or name its interpreter: -- {shlex.join([interpreter, *command])}",
        )
    if len(command) == 1 and len(program.split()) > 1:
        plain = f"{'env ' * bool(_ASSIGNMENT.match(program))}{program}"
        raise UserError(
            f"{program!r} is a whole command in quotes, so it is taken as one program's name.",
            f"Write: -- {f'bash -c {shlex.quote(program)}' if _SHELL_SYNTAX.search(program) else plain}",
        )
    if _ASSIGNMENT.match(program):
        raise UserError(
            f"{program} is not a command.", f"Set the variable before `oomless`, or write: -- env {shlex.join(command)}"
        )
    raise UserError(f"The command {program} was not found.", "Activate the job's environment, or give a full path.")
