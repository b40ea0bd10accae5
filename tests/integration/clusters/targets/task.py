"""A rank that learns who it is from Slurm, and runs out of memory unless the world has 16."""

import os

import torch
import torch.distributed as dist

rank, world = (
    int(os.environ.get(own) or os.environ[slurms])
    for own, slurms in [("RANK", "SLURM_PROCID"), ("WORLD_SIZE", "SLURM_NTASKS")]
)
torch.cuda.set_device(int(os.environ.get("LOCAL_RANK") or os.environ["SLURM_LOCALID"]))
dist.init_process_group("nccl", rank=rank, world_size=world)
shard = torch.empty((64 << 30) // world, dtype=torch.uint8, device="cuda")
dist.all_reduce(shard[:8])
print(f"rank {rank} of {world} sees {torch.cuda.device_count()}\n", end="")
dist.destroy_process_group()
