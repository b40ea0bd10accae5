"""Keeps a rehearsal away from the real Slurm, and starts on this machine the tasks that Slurm would."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from .allocation import HIDDEN, mentions

_PROGRAMS = ("srun", "sbatch", "salloc", "scontrol", "scancel")
_STARTS_TASKS = re.compile(r"\b(?:srun|sbatch|salloc)\b")
# These say that this process is one of a job's tasks, and libraries then wait for the others.
_OF_TASKS = re.compile(
    r"SLURM_(?:NTASKS|NPROCS|PROCID|LOCALID|NODEID|NNODES|GTIDS|TASK|STEP|GPUS|JOB_NUM_NODES|JOB_GPUS)|PMIX?_"
)
_MAIN = f"import sys; sys.path[:] = {{}}; from {__name__}.programs import main; main({{}}, *sys.argv[1:])"


def is_slurms(program: str) -> bool:
    return os.path.basename(program) in _PROGRAMS


def without_slurm(
    command: Sequence[str], environment: Mapping[str, str], folder: Path, gpus: int
) -> tuple[list[str], dict[str, str]]:
    """The command and variables of a rehearsal, with Slurm's programs replaced by ones in `folder`.

    Where Slurm is neither installed nor named, none appear: some libraries look for them to choose a launcher.
    """
    hidden = {HIDDEN + name if _OF_TASKS.match(name) else name: value for name, value in environment.items()}
    path = hidden.get("PATH", os.defpath)
    if not shutil.which("srun", path=path) and not mentions(command, _STARTS_TASKS):
        return list(command), hidden
    folder.mkdir()
    python = shlex.join([sys.executable, "-I", "-c", _MAIN.format(list(map(os.path.abspath, sys.path)), gpus)])
    for name in _PROGRAMS:
        (folder / name).write_text(f'#!/bin/sh\nexec {python} {name} "$@"\n')
        (folder / name).chmod(0o755)
    program = os.path.basename(command[0]) if is_slurms(command[0]) else command[0]
    return [program, *command[1:]], {**hidden, "PATH": f"{folder}{os.pathsep}{path}"}
