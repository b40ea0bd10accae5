"""PyTorch in one process, on `t4,a100-40gb,rtx4090,1GiB,600MiB` with the first two swapped by the script."""

import ctypes
import os
import subprocess

import torch
from checks import MIB, anonymous_bytes, error_of, run_all
from torch import nn

os.environ["CUDA_VISIBLE_DEVICES"] = "1,0,2,3,4"
STAND_IN = ctypes.CDLL("libcuda.so.1")
A100, T4, RTX4090, SMALL, TOO_SMALL = range(5)


def used_mib():
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return [int(line) for line in subprocess.check_output(query).split()]


def check_queries_open_no_context():
    assert torch.cuda.is_available() and torch.cuda.device_count() == 5
    a100, t4 = torch.cuda.get_device_properties(A100), torch.cuda.get_device_properties(T4)
    assert (t4.name, t4.major, t4.minor, t4.multi_processor_count) == ("Tesla T4", 7, 5, 40)
    assert (a100.total_memory, a100.multi_processor_count) == (40326 * MIB, 108)
    assert STAND_IN.oomless_gpu_index(A100) == 1
    assert used_mib() == [0] * 5


def check_a_tensor_opens_only_its_own_context():
    kept = torch.ones(1, device=T4)
    assert used_mib() == [140 + 2, 0, 0, 0, 0]
    assert torch.cuda.mem_get_info(kept.device) == ((14909 - 142) * MIB, 14909 * MIB)


def check_the_allocator_runs_out_at_capacity():
    kept = torch.empty(600 * MIB, dtype=torch.uint8, device=SMALL)
    message = error_of(torch.empty, 26 * MIB, dtype=torch.uint8, device=kept.device)
    assert "OutOfMemoryError" in message and "24.00 MiB is free" in message, message
    assert torch.empty(24 * MIB, dtype=torch.uint8, device=SMALL).is_cuda


def check_a_context_that_does_not_fit():
    os.environ["CUDA_MODULE_LOADING"] = "EAGER"
    assert "CUDA error: out of memory" in error_of(torch.ones, 1, device=TOO_SMALL)
    os.environ["CUDA_MODULE_LOADING"] = "LAZY"
    torch.cuda.set_device(A100)
    assert torch.ones(1, device="cuda").is_cuda


def check_small_copies_are_true_and_large_ones_skipped():
    small, large = torch.arange(MIB // 8), torch.arange(1, MIB)
    assert torch.equal(small.cuda().to(T4).clone().cpu(), small)
    assert not torch.equal(large.cuda().cpu(), large)
    STAND_IN.oomless_set_copy_limit(ctypes.c_size_t(8 * MIB))
    assert torch.equal(large.cuda().cpu(), large)
    STAND_IN.oomless_set_copy_limit(ctypes.c_size_t(MIB))
    tensor = torch.tensor([7], dtype=torch.int32, device="cuda")
    assert ctypes.c_int32.from_address(tensor.data_ptr()).value == 7


def check_device_memory_costs_no_ram():
    torch.cuda.empty_cache()
    before = anonymous_bytes()
    weights = [torch.zeros(7 * 10**7, dtype=torch.bfloat16, device="cuda").normal_() for _ in range(100)]
    pieces = [torch.zeros(MIB, dtype=torch.uint8, device="cuda").clone() for _ in range(200)]
    assert torch.cuda.memory_allocated() > 14 * 10**9 and anonymous_bytes() - before < 32 * MIB
    del weights, pieces
    torch.cuda.empty_cache()


def check_pinned_memory():
    plain = torch.arange(1000)
    assert not plain.is_pinned() and plain.pin_memory()[10:].is_pinned()
    assert plain.pin_memory().to("cuda", non_blocking=True).tolist() == plain.tolist()
    torch.cuda.cudart().cudaHostRegister(plain.data_ptr(), 8000, 0)
    assert plain.is_pinned()
    torch.cuda.cudart().cudaHostUnregister(plain.data_ptr())
    assert not plain.is_pinned()


def check_streams_and_events():
    stream = torch.cuda.Stream(priority=-1)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.cuda.stream(stream):
        start.record()
        torch.ones(8, device="cuda").record_stream(torch.cuda.default_stream())
        end.record()
    torch.cuda.current_stream().wait_stream(stream)
    assert stream.priority == -1 and stream.query() and end.query() and start.elapsed_time(end) > 0


def check_cub_asks_for_scratch_space_on_each_architecture():
    for device in (A100, T4, RTX4090):
        keys = torch.empty(MIB, device=device)
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        keys.sort()
        assert torch.cuda.max_memory_allocated(device) - before > 24 * MIB  # twice its results
        assert keys.cumsum(0).shape == keys.shape and torch.randperm(MIB, device=device).numel() == MIB


def check_operators_compiled_at_run_time():
    x = torch.empty(64, 64, device="cuda")
    assert (x.erfinv().shape, x.prod(0).shape, x.digamma().shape) == (x.shape, (64,), x.shape)
    assert ctypes.CDLL(f"libnvrtc.so.{torch.version.cuda[:2]}").nvrtcCompileProgram(None, 0, None) == 0  # the CUDA stub


def check_inductor_fuses_away_temporaries():
    def chain(x):
        return x.sin() * x.cos()

    def peak(function):
        torch.cuda.reset_peak_memory_stats()
        function(x)
        return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()

    os.environ.update(
        TORCHINDUCTOR_CACHE_DIR=os.getcwd(), TRITON_CACHE_DIR=os.getcwd(), TORCHINDUCTOR_COMPILE_THREADS="1"
    )
    x, compiled = torch.empty(8 * MIB, device="cuda"), torch.compile(chain)
    compiled(x)
    assert (peak(chain), peak(compiled)) == (96 * MIB, 32 * MIB)


def check_a_graph_keeps_a_private_pool():
    layer, x, graph = nn.Linear(512, 512).cuda(), torch.empty(8192, 512, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        layer(x).relu()
    graph.replay()
    assert not torch.cuda.is_current_stream_capturing()
    private = [segment for segment in torch.cuda.memory_snapshot() if tuple(segment["segment_pool_id"]) != (0, 0)]
    assert sum(segment["total_size"] for segment in private) >= 32 * MIB


def check_data_parallel():
    model = nn.DataParallel(nn.Linear(2048, 2048).cuda(), device_ids=[A100, RTX4090])
    model(torch.empty(64, 2048)).sum().backward()
    assert torch.cuda.max_memory_allocated(RTX4090) >= 32 * MIB  # a replica and its gradient


def check_one_process_reduces_across_gpus():
    tensors = [torch.tensor([1.0, 2.0], device=A100), torch.tensor([10.0, 20.0], device=RTX4090)]
    torch.cuda.nccl.all_reduce(tensors)
    assert [tensor.tolist() for tensor in tensors] == [[11, 22], [11, 22]]


def check_the_profiler_runs():
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        torch.ones(8, device="cuda").sin()
    torch.cuda.nvtx.mark("done")
    assert "aten::sin" in [event.name for event in profile.events()]


def check_a_forked_child_cannot_use_the_gpu():
    count = ctypes.c_int()
    if (child := os.fork()) == 0:
        os._exit(STAND_IN.cuDeviceGetCount(ctypes.byref(count)))
    assert os.WEXITSTATUS(os.waitpid(child, 0)[1]) == 3  # CUDA_ERROR_NOT_INITIALIZED


def check_a_refusal_names_the_call():
    graph = ctypes.c_void_p()
    assert STAND_IN.cudaGraphAddNode(ctypes.byref(graph)) == 801
    assert "cudaGraphAddNode" in error_of(torch.cuda.check_error, STAND_IN.cudaGetLastError())


run_all(globals())
