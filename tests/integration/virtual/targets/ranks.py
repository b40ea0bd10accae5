"""Three ranks on `a100-40gb:3`."""

import datetime
import os
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from checks import MIB, run_all
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel

WORLD = 3


def on_gpu(values, dtype=None):
    return torch.tensor(values, dtype=dtype).cuda()


def samples(rank, dtype):
    return (torch.randn(257, generator=torch.Generator().manual_seed(rank)) * 3).to(dtype)


def check_buffers_are_charged():
    tensor = on_gpu([1])
    dist.all_reduce(tensor)
    free, total = torch.cuda.mem_get_info()
    assert total - free - torch.cuda.memory_reserved() == (506 + 688) * MIB


def check_reductions_match_the_cpu():
    reductions = {"SUM": torch.sum, "PRODUCT": torch.prod, "MAX": torch.amax, "MIN": torch.amin}
    for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int8):
        everyone = torch.stack([samples(rank, dtype) for rank in range(WORLD)])
        wide = everyone.double() if dtype.is_floating_point else everyone.long()
        for name, reduce in reductions.items():
            tensor = everyone[dist.get_rank()].cuda()
            dist.all_reduce(tensor, getattr(dist.ReduceOp, name))
            torch.testing.assert_close(tensor.cpu(), reduce(wide, 0).to(dtype))
    tensor = on_gpu([float(dist.get_rank())])
    dist.all_reduce(tensor, dist.ReduceOp.AVG)
    dist.all_reduce(tensor, dist._make_nccl_premul_sum(0.5))
    assert tensor.item() == 1.5


def check_broadcast_up_to_the_copy_limit():
    small, large = on_gpu([dist.get_rank()]), torch.empty(MIB, dtype=torch.int64, device="cuda")
    large[:1].copy_(small)
    dist.broadcast(small, src=2)
    dist.broadcast(large, src=2)
    assert (small.item(), large[0].item()) == (2, dist.get_rank())


def check_pieces():
    rank, one, three = dist.get_rank(), on_gpu([0]), on_gpu([0, 0, 0])
    own = on_gpu([10 * rank, 10 * rank + 1, 10 * rank + 2])
    dist.all_gather_into_tensor(three, own[:1])
    assert three.tolist() == [0, 10, 20]
    dist.reduce_scatter_tensor(one, own)
    assert one.item() == 30 + 3 * rank
    dist.all_to_all_single(three, own)
    assert three.tolist() == [rank, 10 + rank, 20 + rank]
    dist.scatter(one, list(own.split(1)) if rank == 1 else None, src=1)
    assert one.item() == 10 + rank
    dist.gather(one, list(three.split(1)) if rank == 2 else None, dst=2)
    dist.reduce(own, dst=2)
    assert rank != 2 or (three.tolist(), own.tolist()) == ([10, 11, 12], [30, 33, 36])


def check_a_ring_of_sends():
    rank = dist.get_rank()
    for size in (1, MIB // 8):  # below and above what a send buffers
        sent, received = torch.full([size], rank).cuda(), torch.full([size], -1).cuda()
        ring = [dist.P2POp(dist.irecv, received, (rank - 1) % WORLD), dist.P2POp(dist.isend, sent, (rank + 1) % WORLD)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        assert received.cpu().unique().tolist() == [(rank - 1) % WORLD]


def check_a_split_group():
    group, tensor = dist.new_group([0, 2]), on_gpu([dist.get_rank() + 1])
    if dist.get_rank() != 1:
        dist.all_reduce(tensor, group=group)
        assert tensor.item() == 4


def check_ddp_and_fsdp():
    torch.manual_seed(dist.get_rank())
    model = nn.parallel.DistributedDataParallel(nn.Linear(2048, 2048).cuda())
    for _ in range(3):
        model(torch.empty(8, 2048, device="cuda")).sum().backward()
    del model
    sharded = FullyShardedDataParallel(nn.Linear(3072, 3072, bias=False, device="cuda"))
    sharded(torch.empty(8, 3072, device="cuda")).sum().backward()
    assert [parameter.grad.numel() for parameter in sharded.parameters()] == [3072 * 1024]


def check_a_rank_may_run_ahead_and_waits_without_cpu():
    """Rank 0 queues two dependent collectives, then meets the others on the host before they join either."""
    host, tensor = dist.new_group(backend="gloo"), on_gpu([1])
    if dist.get_rank() == 0:
        before = time.process_time()
        works = [dist.all_reduce(tensor, async_op=True) for _ in range(2)]
        assert not any(work.is_completed() for work in works) and time.process_time() - before < 1
        dist.barrier(host)
    else:
        dist.barrier(host)
        works = [dist.all_reduce(tensor, async_op=True) for _ in range(2)]
        works[1].wait()
        tensor.item()
    dist.barrier(host)  # rank 0 has made no CUDA call since, so its share ran in the background
    works[1].wait()
    assert tensor.item() == 9


def main(rank):
    torch.cuda.set_device(rank)
    options = {"device_id": torch.device("cuda", rank), "timeout": datetime.timedelta(seconds=200)}
    dist.init_process_group("nccl", f"file://{os.getcwd()}/store", world_size=WORLD, rank=rank, **options)
    run_all(globals())
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.start_processes(main, nprocs=WORLD, start_method="fork")
