"""What `srun`, `sbatch`, `salloc`, `scontrol` and `scancel` do inside a rehearsal."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from ...probe.channel import emit, read_settings
from ...probe.events.ranks import LIVE_RANKS, ChildEnded, RanksLeftOut
from .allocation import SlurmAllocation, directives, mentions, parse_options

_LAUNCHER = re.compile(r"\btorchrun\b|torch\.distributed\.(?:run|launch)|\baccelerate\W+launch\b")


def main(gpus: int, program: str, *words: str) -> NoReturn:
    """`gpus` is the number of virtual GPUs. A requeue, a cancellation and the like do nothing."""
    if program == "scontrol" and words[:1] == ("show",) and "hostname" in "".join(words[1:2]):
        print(*["localhost"] * int(os.environ.get("SLURM_JOB_NUM_NODES", 1)), sep="\n")
    if program in ("scontrol", "scancel"):
        sys.exit(0)
    try:
        _start(gpus, program, *parse_options(words, program))
    except (OSError, ValueError) as error:
        sys.exit(f"{program}: error: {error}")


def _start(gpus: int, program: str, options: dict[str, str], command: list[str]) -> NoReturn:
    if "wrap" in options:
        command = ["sh", "-c", options["wrap"]]
    elif not command:
        raise ValueError("a rehearsal needs a command or a script here")
    elif program == "sbatch":
        script = Path(command[0]).read_bytes().decode(errors="replace")
        if not script.startswith("#!") or "\r\n" in script:
            raise ValueError(f"Slurm would refuse {command[0]}. It needs #! first, Unix line breaks and no BOM.")
        options = {**directives(script), **options}
        interpreter = shlex.split(script.partition("\n")[0][2:])
        command = [*interpreter, os.path.abspath(command[0]), *command[1:]]
    # sbatch and salloc ask for a new allocation, whatever this one is.
    allocation = SlurmAllocation.of(options, os.environ if program == "srun" else {}, gpus)
    os.environ.update(allocation.variables(options))
    os.chdir(options.get("chdir", "."))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the job would inherit that
        signal.signal(number, signal.SIG_DFL)
    if program == "srun":
        sys.exit(_run_tasks(allocation, command, gpus))
    first_task = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
    visible = allocation.task_variables(0, gpus)["CUDA_VISIBLE_DEVICES"] if not allocation.gpus_per_task else None
    os.environ.update(first_task, **({"CUDA_VISIBLE_DEVICES": visible} if visible else {}))
    os.execvp(command[0], command)


def _run_tasks(allocation: SlurmAllocation, command: list[str], gpus: int) -> int:
    """Run the first tasks, and end all when one fails. A launcher in the first stands for those on all nodes."""
    has_launcher = allocation.per_node == 1 and mentions(command, _LAUNCHER)
    live = 1 if has_launcher else allocation.live_tasks(read_settings().live_ranks, gpus)
    if live < allocation.tasks and not has_launcher:
        os.environ[LIVE_RANKS] = str(live)
        emit(RanksLeftOut(live, allocation.tasks, min(live, allocation.per_node), allocation.per_node))
    environments = [{**os.environ, **allocation.task_variables(task, gpus)} for task in range(live)]
    if live == 1:
        os.execvpe(command[0], command, environments[0])
    tasks = {task.pid: task for task in (subprocess.Popen(command, env=each) for each in environments)}
    while tasks:
        pid, ending = os.wait()
        del tasks[pid]
        if status := os.waitstatus_to_exitcode(ending):
            emit(ChildEnded(pid, status))
            for task in tasks.values():
                task.terminate()
            return status if status > 0 else 128 - status
    return 0
