"""Ranks 0 and 1 of 64, on `h100:1024`."""

import ctypes
import os

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from checks import run_all


def on_gpu(values):
    return torch.tensor(values).cuda()


def check_absent_ranks_mirror_live_ones():
    rank = dist.get_rank()
    tensor, everyone = on_gpu([rank + 1]), on_gpu([0] * 64)
    dist.all_gather_into_tensor(everyone, tensor)
    assert everyone.tolist() == [1, 2] * 32
    dist.all_reduce(tensor)
    assert tensor.item() == 96
    for source, mirrored in ((0, 0), (63, 1)):
        message = on_gpu([rank])
        dist.broadcast(message, src=source)
        assert message.item() == mirrored


def check_sends_to_absent_ranks_finish():
    sent, received = on_gpu([5]), on_gpu([0])
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, sent, 9), dist.P2POp(dist.irecv, received, 9)]):
        work.wait()
    assert received.item() == 5


def check_in_a_smaller_group_a_rank_stands_for_all():
    group, tensor = dist.new_group(list(range(8))), on_gpu([dist.get_rank() + 1])
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == 8 * (dist.get_rank() + 1)


def check_a_split_takes_the_size_it_was_given():
    dist.group.WORLD.bound_device_id = torch.device("cuda", dist.get_rank())  # so that groups are split from the world
    ctypes.CDLL("libcuda.so.1").oomless_set_split_size(4)
    group, tensor = dist.new_group([0, 1, 8, 9]), on_gpu([3])
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == 12


def main(rank):
    torch.cuda.set_device(rank)
    dist.init_process_group(
        "nccl", store=dist.FileStore("store", 2), world_size=int(os.environ["WORLD_SIZE"]), rank=rank
    )
    run_all(globals())


if __name__ == "__main__":
    mp.start_processes(main, nprocs=2, start_method="fork")
