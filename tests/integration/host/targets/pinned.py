"""Pins memory in both ways, and never writes to it. Prints by how much each raised the process's resident size."""

import psutil
import torch

MIB = 1 << 20
weight = torch.ones(8, device="cuda", requires_grad=True)
start = psutil.Process().memory_info().rss
buffers = [torch.empty(129 * MIB, dtype=torch.uint8, pin_memory=True) for _ in range(4)]
allocated = psutil.Process().memory_info().rss
own = torch.empty(128 * MIB, dtype=torch.uint8)
torch.cuda.cudart().cudaHostRegister(own.data_ptr(), own.numel(), 0)
print("resident", allocated - start)
print("resident", psutil.Process().memory_info().rss - allocated)
weight.sum().backward()
