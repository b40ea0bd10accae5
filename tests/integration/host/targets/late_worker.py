"""The second loader's worker starts slowly and opens a context, while the steps leave a large cache behind."""

import time

import torch
from torch.utils.data import DataLoader


def open_context(_):
    time.sleep(2)
    torch.ones(1, device="cuda")


if __name__ == "__main__":
    model = torch.nn.Linear(8, 8).cuda()
    rows = torch.ones(4, 8)
    first = iter(DataLoader(rows, 2, num_workers=1))
    second = iter(DataLoader(rows, 2, num_workers=1, multiprocessing_context="spawn", worker_init_fn=open_context))
    for batches, mebibytes in ((first, 500), (first, 900), (second, 1)):
        model(next(batches).cuda()).sum().backward()
        torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")
