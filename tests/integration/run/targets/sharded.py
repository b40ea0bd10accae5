"""FSDP over a small transformer, with a gloo side group and sub-groups, under torchrun or `mp.spawn`."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def train(local_rank, world_size=None):
    device = torch.device("cuda", local_rank)
    if "stray" in sys.argv:
        torch.ones(1, device="cuda:0")
    torch.cuda.set_device(device)
    if world_size:
        address = "tcp://127.0.0.1:" + os.environ["PORT"]
        dist.init_process_group("nccl", init_method=address, rank=local_rank, world_size=world_size)
    else:
        dist.init_process_group("nccl", device_id=device)
    world_size = dist.get_world_size()
    side = dist.new_group(backend="gloo")
    names, count = [None] * world_size, torch.ones(1)
    dist.all_gather_object(names, "rank", group=side)
    dist.all_reduce(count, group=side)
    assert names == ["rank"] * world_size and count.item() == world_size, (names, count)
    pairs = init_device_mesh("cuda", (world_size // 2, 2), mesh_dim_names=("outer", "inner"))
    for name in ("outer", "inner"):
        dist.all_reduce(torch.ones(4, device=device), group=pairs.get_group(name))

    model = nn.Sequential(*(nn.TransformerEncoderLayer(512, 8, batch_first=True) for _ in range(4))).to(device)
    for block in [*model, model]:
        fully_shard(block)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(torch.zeros(8, 256, 512, device=device)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.barrier()
    print(f"rank {dist.get_rank()} of {world_size} saw {torch.cuda.device_count()} GPUs")
    dist.destroy_process_group()


if __name__ == "__main__":
    if "LOCAL_RANK" in os.environ:
        train(int(os.environ["LOCAL_RANK"]))
    else:
        gpus = torch.cuda.device_count()
        torch.multiprocessing.spawn(train, (gpus,), nprocs=gpus)
