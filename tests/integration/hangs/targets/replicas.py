"""Two DataParallel replicas that meet in each step. With `large`, one runs out of memory before it gets there."""

import sys
import threading

import torch
from torch import nn


class Meeting(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1))
        self.barrier = threading.Barrier(2)
        self.elements = 1 << 20

    def forward(self, x):
        wide = x.new_empty(self.elements if x.get_device() == 1 else 1)  # runs out
        self.barrier.wait()  # waits
        return x * self.scale + wide[0]


model = nn.DataParallel(Meeting().cuda())
for step in range(4):
    if step == 2 and "large" in sys.argv:
        model.module.elements = 1 << 32
    model(torch.ones(2, 4, device="cuda")).sum().backward()
