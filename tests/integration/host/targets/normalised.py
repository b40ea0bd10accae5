"""A long job that keeps nothing. Each of its many BatchNorm layers counts its batches, and has an average."""

import torch
from torch.utils.data import DataLoader

model = torch.nn.Sequential(*[torch.nn.BatchNorm1d(8) for _ in range(200)]).cuda()
averages = [torch.zeros(8, device="cuda") for _ in model]
batches = iter(DataLoader(range(4_000_000), 4, collate_fn=lambda indices: torch.ones(len(indices), 8)))
for _ in range(1_000_000):
    model(next(batches).cuda()).sum().backward()
    averages = [0.9 * average + 0.1 * layer.weight.detach() for average, layer in zip(averages, model)]
