"""Two ranks that use two NCCL communicators, and build a third that they never use."""

import sys

import torch
import torch.distributed as dist


def main(rank, store):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2)
    used, _unused = dist.new_group(), dist.new_group()
    for group in (None, used, used):
        dist.all_reduce(torch.ones(8, device="cuda"), group=group)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (sys.argv[1],), nprocs=2, start_method="fork")
