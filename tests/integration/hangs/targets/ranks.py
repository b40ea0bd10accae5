"""Two gloo ranks that fall out of step, or fail, in the way that the first argument names."""

import datetime
import os
import signal
import sys
import time

import torch
import torch.distributed as dist


def work(rank, mode, address):
    timeout = datetime.timedelta(seconds=600)
    dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2, timeout=timeout)
    impatient = dist.new_group(timeout=datetime.timedelta(seconds=3)) if mode == "timeout" else None
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    for step in range(5 if rank == 1 and mode in ("uneven", "leaves") else 3):
        if (rank, step, mode) == (1, 2, "raises"):
            raise ValueError("a bad label")
        if (rank, step, mode) == (1, 2, "killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        model(torch.ones(2, 4)).sum().backward()
        if (rank, step, mode) == (1, 1, "alone"):
            dist.barrier(dist.group.WORLD)  # on one rank only
    if mode == "leaves":
        return
    if rank == 0 and mode == "long-work":
        for _ in range(12):
            time.sleep(0.5)
            print("evaluating", flush=True)
    if rank == 0 and mode in ("different", "timeout"):
        dist.all_reduce(torch.ones(7), group=impatient)
    elif mode == "different":
        dist.broadcast(torch.ones(7), src=0)
    elif mode == "timeout":
        time.sleep(600)  # never joins
    dist.barrier()
    dist.destroy_process_group()


if "RANK" in os.environ:
    work(int(os.environ["RANK"]), sys.argv[1], "env://")
else:
    address = "file://" + os.path.abspath("store")
    torch.multiprocessing.start_processes(work, (sys.argv[1], address), nprocs=2, start_method="fork")
