"""Reports to draw."""

import copy
import dataclasses

import pytest

from oomless.diagnose import model
from oomless.sizes import GIB, MIB


def build_report():
    timeline = [model.GpuSample(0.0, "setup", {"contexts": 400 * MIB})]
    steps = [("train", 1), ("train", 5), ("optimizer", 0.2)] * 8 + [("validation", size) for size in (0, 8.4, 8.4, 13)]
    for number, (phase, activations) in enumerate(steps):
        sizes = {"parameters": 0.5, "gradients": 0.5, "optimizer_state": 1, "activations": activations}
        categories = {name: int(size * GIB) for name, size in sizes.items()}
        categories |= {"contexts": 400 * MIB, "fragmentation": 500 * MIB}
        timeline.append(model.GpuSample(4.0 + number, phase, categories))
    gpu = model.Gpu(
        0, 16 * GIB, 15 * GIB, 15 * GIB + 500 * MIB, "Tesla T4", overhead_bytes=400 * MIB, needed_bytes=int(17.4 * GIB),
        phases={"validation": 15 * GIB, "train": 7 * GIB}, breakdown=timeline[-1].categories, timeline=timeline,
    )  # fmt: skip
    at = model.Location("train.py", 41, "validate", "pred = model.forward(images.cuda())")
    finding = model.Finding(
        "eval_keeps_graph", "Validation builds a graph that is never used, and keeps the last one alive.",
        at.file, at.line,
        remedies=[model.Remedy("Put line 41 under torch.no_grad()", True), model.Remedy("Use smaller images", False)],
        source=at.source, details=["8.4 GiB saved for backward by this batch, 8.4 GiB still held by `pred`"],
    )  # fmt: skip
    processes = [
        model.HostProcess(100 + n, role, 2 * GIB, "node", [(t, (t + 9) * 50 * MIB) for t in range(4 * n, 32)])
        for n, role in enumerate(["main", "worker 0", "worker 1"])
    ]
    report = model.Report(
        "Runs out of GPU memory in validation, at batch 2, after step 4,500", "check",
        model.Failure("gpu_oom", "validation", 2 * GIB, 16 * GIB, gpu=0, file=at.file, line=41, message="No room"),
        [finding], [gpu], model.Host(6 * GIB, limit_bytes=16 * GIB, processes=processes),
        notes=["A note"],
        method=["Loops were shortened"], next_commands=["oomless fit --gpu t4 -- python train.py --config a.yaml"],
        command=["python", "train.py"], plan=[model.Remedy("Load checkpoints on the host", True)],
        holders=[model.Holder(8 * GIB, "activations", "pred", "backbone", at.file, 41, at.source, 0)],
        allocations=[
            model.Holder(size * GIB, category, None, module, "net.py", 10 + size, "x = self.conv(x)")
            for size, category, module in [
                (6, "activations", "net.body.0"), (3, "activations", "net.body.1"), (1, "parameters", "net.head"),
            ]
        ],
        threads=[model.WaitingThread("rank 0", 100, "MainThread", "waits in all_reduce", [at], at)],
        invented_shapes=[model.SyntheticShape("nonzero", [512, 2], "loss.py", 7, "keep = mask.nonzero()")],
    )  # fmt: skip
    report.verdict, report.not_reached, report.unsure_because = "fails", ["Saving a checkpoint"], ["A weak model"]
    return report


@pytest.fixture
def report():
    """A report with every part filled in."""
    return build_report()


@pytest.fixture
def with_text():
    """Append some text to every field of a report that a user's text can reach."""
    fixed = {"verdict", "origin", "kind", "cause", "timeline_unit"}

    def append(value, text):
        if dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value) if field.name not in fixed]
            changed = copy.copy(value)
            vars(changed).update({name: append(getattr(value, name), text) for name in names})
            return changed
        if isinstance(value, list):
            return [append(item, text) for item in value]
        return value + text if isinstance(value, str) else value

    return append
