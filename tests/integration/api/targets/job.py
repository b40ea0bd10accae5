"""Trains a few steps beside as many GiB as $BALLAST says."""

import os
import sys

import torch

model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
ballast = torch.empty(int(os.environ.get("BALLAST", "0")) << 28, device="cuda")  # the ballast
for _ in range(3):
    model(torch.ones(4, 8, device="cuda")).sum().backward()
    optimizer.step()
print("ran in", os.getcwd(), "with", sys.argv[1:])
