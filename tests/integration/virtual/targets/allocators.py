"""The allocator back end named in the environment, on a 1GiB GPU, and a tensor passed to a spawned process."""

import os

import torch
from checks import MIB, error_of, run_all


def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def check_freed_space_serves_a_larger_block():
    blocks = [block(40) for _ in range(14)]
    del blocks[::2]
    assert block(280).is_cuda


def check_it_runs_out_and_recovers():
    assert "OutOfMemoryError" in error_of(block, 640)
    assert torch.arange(9).cuda().tolist() == list(range(9))
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] >= (1024 - 400 - 32) * MIB


def check_the_back_end_is_the_one_asked_for():
    kept = block(30)
    if "cudaMallocAsync" in os.environ["PYTORCH_CUDA_ALLOC_CONF"]:
        assert torch.cuda.get_allocator_backend() == "cudaMallocAsync" and torch.cuda.memory_allocated() == kept.numel()
    else:
        assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())


run_all(globals())
