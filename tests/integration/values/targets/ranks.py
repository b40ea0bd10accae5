"""Two ranks exchange values, and train with DDP and FSDP in fp16."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler


def exchange(rank):
    total = torch.arange(3, device="cuda") * (rank + 1)
    dist.all_reduce(total, async_op=True).wait()
    pieces = [torch.empty(1, dtype=torch.long, device="cuda") for _ in range(2)]
    dist.all_gather(pieces, torch.full((1,), rank + 7, device="cuda"))
    texts = [None, None]
    dist.all_gather_object(texts, str(rank) * 3_000_000)
    return (total * 2).tolist(), torch.cat(pieces).tolist(), [text.count(text[0]) for text in texts]


def shard():
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    spread = distribute_tensor(torch.arange(8, device="cuda"), init_device_mesh("cuda", (2,)), [Shard(0)])
    return (spread * 2).full_tensor().tolist()


def train(wrap, scaler):
    model = wrap(nn.Sequential(nn.Linear(256, 256), nn.SyncBatchNorm(256), nn.Linear(256, 4)).cuda())
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        with torch.autocast("cuda"):
            loss = nn.functional.cross_entropy(model(torch.rand(8, 256).cuda()), torch.arange(8).cuda() % 4)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        dist.all_reduce(loss)
    return int(next(iter(optimizer.state.values()))["step"]), 0 < loss.item() < 100


def main(rank, store):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2)
    found = [*exchange(rank), shard(), train(nn.parallel.DistributedDataParallel, torch.amp.GradScaler())]
    found.append(train(FullyShardedDataParallel, ShardedGradScaler()))
    sys.stdout.write(f"rank {rank} {found}\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (os.path.abspath("store"),), 2, start_method="fork")
