"""Compares the model of cuDNN's workspaces with the plans of the installed cuDNN, on whole training steps.

Usage: python benchmarks/accuracy/workspaces.py [GPU...]

The model answers for builds of torch whose cuDNN is too old to be asked. This needs one that can be.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from oomless.virtual.machine import VirtualMachine
from oomless.virtual.spec import parse_spec

GPUS = ["t4", "rtx3090", "rtx4090", "a100-80gb", "h100"]
MODELS = {
    "vgg16": (16, 3, 224, 224),
    "resnet50": (32, 3, 224, 224),
    "resnext50_32x4d": (32, 3, 224, 224),
    "mobilenet_v2": (64, 3, 224, 224),
    "convnext_tiny": (32, 3, 224, 224),
    "r3d_18": (4, 3, 16, 112, 112),
}


def peaks() -> dict[str, int]:
    """Runs on the virtual GPU: the peak of allocated memory in one step, for each model and precision."""
    import torch
    import torchvision

    figures = {}
    for name, shape in MODELS.items():
        with torch.device("cuda"):
            model, batch = torchvision.models.get_model(name), torch.empty(shape)
        for half in (False, True):
            torch.cuda.reset_peak_memory_stats()
            with torch.autocast("cuda", enabled=half):
                loss = model(batch).sum()
            loss.backward()
            model.zero_grad()
            figures[f"{name} {'fp16' if half else 'fp32'}"] = torch.cuda.max_memory_allocated()
    time.sleep(0.1)  # autograd's thread aborts the process if Python exits while it is still tidying up
    return figures


def measure(gpu: str, plans: str) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        machine = VirtualMachine(parse_spec(gpu), Path(folder))
        environment = machine.environment({**os.environ, "OOMLESS_CUDNN_PLANS": plans})
        return json.loads(subprocess.check_output([sys.executable, __file__, "--peaks"], env=environment))


def main(gpus: list[str]) -> None:
    errors = {}
    for gpu in gpus:
        real, modelled = measure(gpu, "real"), measure(gpu, "model")
        errors[gpu] = {step: modelled[step] / real[step] - 1 for step in real}
    print("| Step |", " | ".join(gpus), "|\n|---|" + "--:|" * len(gpus))
    for step in errors[gpus[0]]:
        print(f"| {step} |", " | ".join(f"{errors[gpu][step]:+.1%}" for gpu in gpus), "|")
    every = [error for of_gpu in errors.values() for error in of_gpu.values()]
    print(f"\nMedian error: {statistics.median(map(abs, every)):.2%}")
    print(f"Within 3%: {sum(abs(error) <= 0.03 for error in every)} of {len(every)}")
    print(f"Range: {min(every):+.1%} to {max(every):+.1%}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--peaks"]:
        print(json.dumps(peaks()))
    else:
        main(sys.argv[1:] or GPUS)
