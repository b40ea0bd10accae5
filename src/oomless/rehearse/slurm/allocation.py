"""The nodes, tasks and GPUs that Slurm's options ask for, and the variables that it sets. See srun(1) and sbatch(1)."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

HIDDEN = "OOMLESS_OUTER_"  # before a variable of the allocation in which oomless itself runs

_SHORT = {"n": "ntasks", "N": "nodes", "G": "gpus", "c": "cpus-per-task", "D": "chdir", "J": "job-name", "a": "array"}
_SHORT_FLAGS = "EHIKOQVXZhklsuv"
_FLAGS = re.compile(
    r"async|bcast|compress|consolidate-segments|contiguous|disable-status|exact|exclusive|external-launcher|get-user-env"
    r"|hold|ignore-pbs|immediate|kill-on-bad-exit|label|multi-prog|nice|no-.*|oom-kill-step|overcommit|overlap"
    r"|oversubscribe|parsable|preserve-env|propagate|pty|quiet|quit-on-interrupt|reboot|requeue|resv-ports|send-libs"
    r"|spread-.*|stepmgr|test-only|unbuffered|use-min-nodes|verbose|version|wait-for-children|x11"
    r"|container-(?:mount-home|remap-root|entrypoint|writable|readonly)"
)
_INHERITED = {
    "nodes": "SLURM_JOB_NUM_NODES",
    "ntasks": "SLURM_NTASKS",
    "ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "gpus-per-node": "SLURM_GPUS_ON_NODE",
    "gpus-per-task": "SLURM_GPUS_PER_TASK",
    "cpus-per-task": "SLURM_CPUS_PER_TASK",
}
_LONGEST_SCRIPT = 1 << 16


def parse_options(words: Sequence[str], program: str) -> tuple[dict[str, str], list[str]]:
    """Split a command line into the options, by their long names, and what follows them."""
    options, rest = {}, list(words)
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        if word.startswith("--"):
            name, has_value, value = word[2:].partition("=")
            is_complete = bool(has_value or _FLAGS.fullmatch(name)) or (program, name) == ("sbatch", "wait")
        else:
            name, value = _SHORT.get(word[1:2], word[1:2]), word[2:]
            is_complete = bool(value) or name in _SHORT_FLAGS or (program, name) == ("sbatch", "W")
        options["ntasks-per-node" if name == "tasks-per-node" else name] = (
            value if is_complete or not rest else rest.pop(0)
        )
    return options, rest


def directives(script: str) -> dict[str, str]:
    """The options in a batch script's #SBATCH lines, which end at its first command."""
    head = itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), script.splitlines())
    lines = (shlex.split(line[7:], comments=True) for line in head if line.startswith("#SBATCH"))
    return parse_options([word for line in lines for word in line], "sbatch")[0]


def mentions(command: Sequence[str], pattern: re.Pattern[str]) -> bool:
    """Whether the command has the pattern, or a shell script that it names."""
    texts = list(command)
    for word in filter(os.path.isfile, command):
        with contextlib.suppress(OSError), open(word, errors="replace") as file:
            text = file.read(_LONGEST_SCRIPT)
            texts += [text] * bool(word.endswith((".sh", ".sbatch", ".slurm")) or re.match(r"#!.*sh\b", text))
    return any(map(pattern.search, texts))


@dataclass(frozen=True)
class SlurmAllocation:
    nodes: int
    tasks: int
    gpus_per_node: int
    gpus_per_task: int | None  # if each task sees only its own

    @classmethod
    def of(cls, options: Mapping[str, str], environment: Mapping[str, str], gpus: int) -> SlurmAllocation:
        """What the options ask for, within any allocation that the variables describe, on a cluster of `gpus`."""

        def number(name: str) -> int | None:
            variable = _INHERITED.get(name, "")
            text = options.get(name) or environment.get(variable) or environment.get(HIDDEN + variable, "")
            found = re.match(r"\d+", text.rpartition(":")[2])  # as in a100:4, or the nodes 2-4
            return int(found[0]) if found else None

        nodes, per_node, tasks = number("nodes"), number("ntasks-per-node"), number("ntasks")
        if "ntasks" not in options and per_node and (nodes or not tasks):
            tasks = per_node * (nodes or 1) if options.keys() & {"nodes", "ntasks-per-node"} or not tasks else tasks
        tasks = tasks or nodes or 1
        nodes = min(nodes or -(-tasks // (per_node or tasks)), tasks)
        gres = re.search(r"gpu(?::[^:,]*[a-zA-Z][^:,]*)?(?::(\d+))?", options.get("gres", ""))
        per_task = number("gpus-per-task")
        asked = (gres and int(gres[1] or 1)) or (number("gpus") or 0) // nodes or number("gpus-per-node")
        on_node = asked or (per_task or 0) * -(-tasks // nodes) or max(gpus // nodes, 1)
        return cls(nodes, tasks, min(on_node, gpus), None if options.get("gpu-bind") == "none" else per_task)

    @property
    def per_node(self) -> int:
        return -(-self.tasks // self.nodes)

    def variables(self, options: Mapping[str, str]) -> dict[str, str]:
        """Those of the whole job. Every node is this machine."""
        values = {
            "JOB_ID JOBID": os.environ.get("SLURM_JOB_ID") or os.getpid(),
            "JOB_NAME": options.get("job-name", "rehearsal"),  # Lightning ignores Slurm in a job that is named "bash"
            "NNODES JOB_NUM_NODES": self.nodes,
            "NTASKS NPROCS": self.tasks,
            "NTASKS_PER_NODE": self.per_node,
            "TASKS_PER_NODE": f"{self.per_node}(x{self.nodes})" if self.nodes > 1 else self.per_node,
            "NODELIST JOB_NODELIST": "localhost",
            "GPUS_ON_NODE": self.gpus_per_node,
            "GPUS_PER_TASK": self.gpus_per_task,
            "CPUS_PER_TASK": options.get("cpus-per-task"),
            "CPUS_ON_NODE": os.cpu_count(),
            "SUBMIT_DIR": os.environ.get("SLURM_SUBMIT_DIR", os.getcwd()),
            "ARRAY_TASK_ID": next(iter(re.findall(r"\d+", options.get("array", ""))), None),
        }
        return {
            f"SLURM_{name}": str(value)
            for names, value in values.items()
            for name in names.split()
            if value is not None
        }

    def task_variables(self, task: int, gpus: int) -> dict[str, str]:
        node, local = divmod(task, self.per_node)
        first = node * self.gpus_per_node + local * (self.gpus_per_task or 0)
        visible = range(first, min(first + (self.gpus_per_task or self.gpus_per_node), gpus))
        return {
            "SLURM_PROCID": str(task),
            "SLURM_LOCALID": str(local),
            "SLURM_NODEID": str(node),
            "SLURM_STEP_ID": "0",
            "SLURM_STEP_NODELIST": "localhost",
            "SLURM_STEP_NUM_NODES": str(self.nodes),
            "SLURM_STEP_NUM_TASKS": str(self.tasks),
            "SLURM_LAUNCH_NODE_IPADDR": "127.0.0.1",
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, visible)),
        }

    def live_tasks(self, most: int | None, gpus: int) -> int:
        """How many tasks to start: the first ones where each has a GPU of its own, and otherwise all."""
        if not gpus or self.gpus_per_node < self.per_node:
            return self.tasks
        with_a_gpu = min(self.per_node * max(gpus // self.gpus_per_node, 1), self.tasks)
        if most and self.per_node == 1 and self.gpus_per_node > 1:  # each task may start ranks of its own
            return 1
        return min(most or with_a_gpu, with_a_gpu)
