"""Jobs whose need, operators and counts are known."""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

GIB = 1 << 30
model = nn.Linear(4096, 4096, bias=False).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def hold(gib):
    return torch.empty(int(gib * GIB), dtype=torch.uint8, device="cuda")


def step(rows=8, gib=0):
    held = hold(gib)
    optimizer.zero_grad()
    model(torch.ones(rows, 4096, device="cuda")).sum().backward()
    optimizer.step()
    return held.numel()


def more_later():
    for number in range(100_000):
        step(gib=20)
        if number == 70_000:
            model.eval()
            with torch.no_grad():
                model(model(model(torch.ones(8, 4096, device="cuda"))))
                hold(51)
            model.train()


def sizes_itself():
    """It halves until a trial fits, and takes a quarter of what is free. Then it asks for 20 GiB more."""
    gib = 64
    while True:
        try:
            step(gib=gib)
            break
        except torch.cuda.OutOfMemoryError:
            gib //= 2
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    print("chose", gib, free // 4 // GIB, total // GIB, torch.cuda.get_device_properties(0).total_memory // GIB)
    for _ in range(3):
        step(gib=gib + free // 4 // GIB + 20)


def leaks():
    kept = {}
    for number in range(4096):
        kept[number] = hold(10 / 1024)
        step()


def leaks_for_ever():
    kept = []
    while True:
        kept.append(hold(0.5))
        step()


def takes(gib):
    for _ in range(1000):
        step(4096, float(gib))


def fills_a_large_gpu():
    step(gib=60 if torch.cuda.get_device_properties(0).total_memory < 50 * GIB else 1)


class Slow(Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        time.sleep(0.05)
        return torch.ones(4096)


def slow_loader():
    for _ in range(10):
        for rows in DataLoader(Slow(), 4, num_workers=2):
            model(rows.cuda()).sum().backward()
            optimizer.step()


def schedule():
    """Micro-batches, a heavy step now and then, and validation with no loader."""
    for number in range(1, 1201):
        for _ in range(4):
            model(torch.ones(2048, 4096, device="cuda")).sum().backward()
        if number % 50 == 0:
            model(torch.ones(65_536, 4096, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        if number % 300 == 0:
            model.eval()
            with torch.no_grad():
                for _ in range(200):
                    model(torch.ones(8192, 4096, device="cuda"))
            model.train()


def operators():
    convolution, depthwise = nn.Conv2d(32, 64, 3, bias=False).cuda(), nn.Conv2d(64, 64, 3, groups=64, bias=False).cuda()
    images = torch.ones(8, 32, 20, 20)
    query = torch.ones(2, 8, 256, 64, device="cuda", dtype=torch.float16, requires_grad=True)
    for _ in range(4):
        with torch.autocast("cuda", torch.float16):
            loss = model(torch.ones(128, 4096, device="cuda")).sum() + depthwise(convolution(images.cuda())).sum()
        keys = query[:, :2]
        loss = (
            loss + nn.functional.scaled_dot_product_attention(query, keys, keys, is_causal=True, enable_gqa=True).sum()
        )
        loss.backward()


globals()[sys.argv[1]](*sys.argv[2:])
