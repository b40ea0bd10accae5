"""Trains a little, and overwrites, renames and deletes checkpoints, here and in the folder that it is given."""

import os
import shutil
import subprocess
import sys

import torch

model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    model(torch.ones(4, 8, device="cuda")).sum().backward()
    optimizer.step()

for folder in ("checkpoints", sys.argv[1]):
    torch.save(model.state_dict(), f"{folder}/last.pt")
    os.replace(f"{folder}/last.pt", f"{folder}/best.pt")
    os.rename(f"{folder}/step1", f"{folder}/old")
    shutil.rmtree(f"{folder}/old")
    subprocess.run(["rm", f"{folder}/epoch1.pt"], check=True)
    print(os.listdir(folder), sorted(torch.load(f"{folder}/best.pt")))
