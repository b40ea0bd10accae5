"""Two ranks train, each on its own GPU. The second may also touch the first's."""

import multiprocessing
import sys
import time

import torch


def train(rank):
    torch.distributed.init_process_group("gloo", "file://" + sys.argv[2], rank=rank, world_size=2)
    torch.cuda.set_device(rank)
    weight = torch.ones(256, 256, device="cuda", requires_grad=True)
    counter = torch.zeros(1, device="cuda:0" if sys.argv[1] == "stray" else "cuda")
    for _ in range(3):
        (weight @ weight).sum().backward()
        counter += 1
    torch.distributed.barrier()
    time.sleep(0.5)


if __name__ == "__main__":
    ranks = [multiprocessing.get_context("fork").Process(target=train, args=(rank,)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    sys.exit(max(rank.exitcode for rank in ranks))
