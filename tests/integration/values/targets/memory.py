"""Prints the allocator's figures and the random streams after work that a dispatch mode would disturb."""

import gc
import json
import random
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


def leaf():
    return torch.randn(2048, 1024, device="cuda", requires_grad=True)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.ones_like(ctx.saved_tensors[0]).mul_(2)


def gather_index_max():
    x, rows = leaf(), torch.randint(2048, (2048,), device="cuda")
    (x.gather(0, rows[:, None].expand(-1, 1024)).sum() + x[rows].sum() + x.max(1).values.sum()).backward()


def second_derivative():
    x = leaf()
    (gradient,) = torch.autograd.grad((x.sin() * x + Double.apply(x)).sum(), x, create_graph=True)
    gradient.square().sum().backward()


def transformer(reentrant=None, device_work=torch.enable_grad):
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True, device="cuda")
    optimizer = torch.optim.AdamW(layer.parameters())
    for _ in range(2):
        x = torch.randn(16, 256, 128, device="cuda", requires_grad=True)
        with torch.autocast("cuda"), device_work():
            y = layer(x) if reentrant is None else checkpoint(layer, x, use_reentrant=reentrant)
            loss = F.cross_entropy(y.flatten(0, 1), torch.randint(128, (4096,), device="cuda"), label_smoothing=0.1)
        if loss.requires_grad:
            loss.backward()
            optimizer.step()


def copies():
    x = torch.rand(512, 1024).t().cuda()
    x[::2].copy_(torch.rand(512, 512, dtype=torch.float64))
    x.half().t()[:, ::3].cpu()


torch.manual_seed(0)
random.seed(0)
results = {}
for name, work in {
    "gather, index and max": gather_index_max,
    "autograd.grad and a Function": second_derivative,
    "transformer": transformer,
    "checkpoint": lambda: transformer(False),
    "reentrant checkpoint": lambda: transformer(True),
    "inference mode": lambda: transformer(device_work=torch.inference_mode),
    "copies": copies,
}.items():
    time.sleep(0.05)  # the autograd thread lets go of the last graph in its own time
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    work()
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"] - before
    results[name] = [torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved(), allocations]
F.dropout(torch.rand(100, device="cuda")).cpu()
results["streams"] = [torch.rand(1).item(), torch.cuda.get_rng_state().tolist(), random.random()]
print("RESULTS", json.dumps(results))
