"""The training jobs of the overhead benchmark. For each line of input, one runs that many steps and prints a line."""

import hashlib
import itertools
import json
import statistics
import sys
import time

import psutil
import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def resnet():
    images = TensorDataset(torch.zeros(64, 3, 32, 32), torch.zeros(64, dtype=torch.long))
    return nn.Sequential(nn.Upsample(224), torchvision.models.resnet50()).cuda(), DataLoader(images, 32)


def small_cnn():
    images = TensorDataset(torch.randn(1024, 3, 32, 32), torch.randint(10, (1024,)))
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU(),
        nn.Flatten(), nn.Dropout(), nn.LazyLinear(10),
    )  # fmt: skip
    model(images[:2][0])
    return model, DataLoader(images, 64, shuffle=True)


def tiny():
    rows = TensorDataset(torch.zeros(100, 4), torch.zeros(100, dtype=torch.long))
    return nn.Linear(4, 2, bias=False).cuda(), DataLoader(rows)


def main(name, *options):
    torch.manual_seed(0)
    model, loader = {"resnet": resnet, "cpu": small_cnn, "tiny": tiny}[name]()
    device = next(model.parameters()).device
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    if "history" in options:
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for line in sys.stdin:
        seconds = []
        for step in range(int(line)):
            start = time.process_time()
            inputs, labels = next(batches)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device)).backward()
            optimizer.step()
            if step < 100:
                seconds.append(time.process_time() - start)
        weights = b"".join(each.detach().numpy().tobytes() for each in model.parameters() if not each.is_cuda)
        memory = psutil.Process().memory_info()
        answer = {
            "step_seconds": statistics.mean(seconds),
            "weights": hashlib.sha256(weights).hexdigest(),
            "resident_bytes": memory.rss - memory.shared,  # mapped files come and go with the page cache
        }
        print(json.dumps(answer), flush=True)


main(*sys.argv[1:])
