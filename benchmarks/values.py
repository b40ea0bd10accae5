"""What the values layer adds to a ResNet-50 training step: `python benchmarks/values.py`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from oomless.virtual.machine import VirtualMachine
from oomless.virtual.spec import parse_spec

MODES = ("bare", "computed", "replayed")


def measure(mode):
    """The median CPU time of a step, in fp16 with Adam, at batch 32."""
    import torch
    import torchvision

    from oomless.probe.rehearse import values
    from oomless.probe.settings import Settings

    if mode != "bare":
        values.install(Settings(rehearsal=True))
    model = torchvision.models.resnet50().cuda()
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler()
    images, labels = torch.rand(32, 3, 224, 224), torch.randint(1000, (32,))
    seconds = []
    for _ in range(30):
        start = time.process_time()
        values.begin_iteration("train", replay=mode == "replayed")
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        loss.item()
        seconds.append(time.process_time() - start)
    if not optimizer.state:
        sys.exit("The scaler skipped every step, so the modes did different work.")
    return statistics.median(seconds)


def main():
    with tempfile.TemporaryDirectory() as folder:
        environment = VirtualMachine(parse_spec("t4"), Path(folder)).environment({**os.environ, "OMP_NUM_THREADS": "1"})
        seconds = [float(subprocess.check_output([sys.executable, __file__, mode], env=environment)) for mode in MODES]
    for mode, each in zip(MODES, seconds, strict=True):
        print(f"{mode:9} {each * 1000:5.0f} ms  {each / seconds[0]:.1f} times the bare GPU")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(measure(sys.argv[1]))
    else:
        main()
