"""One model under each way of sharding it. Rank 0 prints what it holds after a step, in units of the model's size."""

import gc
import os
import sys

import torch
from torch import distributed, nn

WIDTH, LAYERS = 2048, 4
MODEL_BYTES = WIDTH * WIDTH * LAYERS * 4


def build():
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)))


def batch():
    return torch.ones(4, WIDTH, device="cuda")


def measure(name, train, *arguments):
    gc.collect()
    before = torch.cuda.memory_allocated()
    held = train(*arguments) - before
    if distributed.get_rank() == 0:
        print(f"holds {name} {held / MODEL_BYTES:.2f} of {distributed.get_world_size()}", flush=True)


def zero(stage, offload):
    import deepspeed

    options = {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": WIDTH * WIDTH}
    options |= {"offload_optimizer": {"device": "cpu"}} if offload else {}
    config = {"train_micro_batch_size_per_gpu": 4, "optimizer": {"type": "Adam"}, "zero_optimization": options}
    model = build()
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]
    for _ in range(2):
        engine.backward(engine(batch()).sum())
        engine.step()
    return torch.cuda.memory_allocated()


def fsdp(version):
    from torch.distributed import checkpoint
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    model = FullyShardedDataParallel(build().cuda()) if version == 1 else fully_shard(build().cuda())
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        model(batch()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    held = torch.cuda.memory_allocated()
    if version == 2:
        checkpoint.save(model.state_dict(), checkpoint_id="shards")
        checkpoint.load(model.state_dict(), checkpoint_id="shards")
    return held


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
distributed.init_process_group("nccl")
print(f"started rank {distributed.get_rank()}", flush=True)  # in one write, or the ranks' words mix
nn.Linear(WIDTH, 8).cuda()(batch()).sum().backward()  # which allocates the workspaces of cuBLAS
if sys.argv[-1] == "zero":
    for name, arguments in {"3": (3, False), "1": (1, False), "2": (2, False), "offload": (3, True)}.items():
        measure(name, zero, *arguments)
else:
    measure("2", fsdp, 2)
    measure("1", fsdp, 1)
distributed.destroy_process_group()
