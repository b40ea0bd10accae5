"""A model that saves 3 GiB for a rare large batch, then validates and resumes wastefully."""

import io
import sys

import torch
from torch import nn

MIB = 1 << 20
layers = [layer for _ in range(12) for layer in (nn.Linear(256, 256), nn.BatchNorm1d(256), nn.ReLU(inplace=True))]
model = nn.Sequential(*layers).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def report(name):
    print("PEAK", name, torch.cuda.max_memory_allocated() // MIB)
    torch.cuda.reset_peak_memory_stats()


for rows in (1024, 1024, 131072, 1024):
    model(torch.empty(rows, 256, device="cuda")).sum().backward()
    optimizer.step()
report("train")

if "more" in sys.argv:
    model.eval()
    for _ in range(2):
        prediction = model.forward(torch.empty(131072, 256, device="cuda"))
    del prediction
    report("validate")

    file = io.BytesIO()
    torch.save({"spare": torch.empty(64 * MIB, dtype=torch.uint8), "model": model.state_dict()}, file)
    file.seek(0)
    checkpoint = torch.load(file, map_location="cuda")
    model.load_state_dict(checkpoint["model"])
    report("resume")
