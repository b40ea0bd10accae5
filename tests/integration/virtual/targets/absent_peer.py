"""Rank 1 never joins the second all-reduce."""

import datetime
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def main(rank):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", store=dist.FileStore("store", 2), world_size=2, rank=rank)
    dist.barrier()
    group = dist.new_group(timeout=datetime.timedelta(seconds=6))
    dist.all_reduce(torch.ones(4, device="cuda"), group=group)
    tensor = torch.ones(4, device="cuda")
    if rank == 1:
        time.sleep(300)
    dist.all_reduce(tensor, group=group)
    tensor.cpu()
    time.sleep(300)


mp.start_processes(main, nprocs=2, start_method="fork")
