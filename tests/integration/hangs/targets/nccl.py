"""Rank 0 is stuck at work of its own. Rank 1's collective returns at once, and it waits where it next uses the GPU."""

import os
import threading
import time

import torch
import torch.distributed as dist


def log():
    while True:
        print("a periodic line", flush=True)
        time.sleep(0.5)


def work(rank, address):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", init_method=address, rank=rank, world_size=2)
    threading.Thread(target=log, daemon=True).start()
    weight = torch.ones(4, device="cuda", requires_grad=True)
    for step in range(5):
        batch = torch.ones(4).to("cuda")  # waits for the GPU
        if (rank, step) == (0, 3):
            threading.Event().wait()  # stuck
        (weight * batch).sum().backward()
        dist.all_reduce(weight.grad)


torch.multiprocessing.start_processes(work, ("file://" + os.path.abspath("store"),), nprocs=2, start_method="fork")
