"""Runs the operators that call the math libraries, and prints what each allocated as JSON.

Expects four GPUs: compute capability 8.6, 9.0, 7.5, and a small one. Arguments select cases by name.
"""

import json
import sys
import traceback
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

AMPERE, HOPPER, TURING, SMALL = range(4)
MIB = 2**20
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def empty(*shape, dtype=torch.float32, grad=False):
    return torch.empty(shape, dtype=dtype, device="cuda", requires_grad=grad)


def temporary(run):
    """The most that `run` held beyond what it left allocated."""
    torch.cuda.reset_peak_memory_stats()
    _result = run()
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def kept(run):
    before = torch.cuda.memory_allocated()
    _result = run()
    return torch.cuda.memory_allocated() - before


def trains(module, *inputs):
    output = module.cuda()(*inputs)
    output.backward(torch.empty_like(output))
    return all(parameter.grad.shape == parameter.shape for parameter in module.parameters())


def workspace(batch=32, dtype=torch.float32, layout=torch.contiguous_format, **flags):
    """Of a 3x3 convolution whose float32 input and output take 2 MiB a sample each."""
    x = empty(batch, 128, 64, 64, dtype=dtype).to(memory_format=layout)
    w = empty(128, 128, 3, 3, dtype=dtype).to(memory_format=layout)
    with torch.backends.cudnn.flags(enabled=True, **flags):
        return temporary(lambda: F.conv2d(x, w, padding=1))


@case
def convolutions():
    layers = [
        (nn.Conv1d(32, 64, 5), (8, 32, 500)),
        (nn.Conv2d(3, 64, 7, stride=2, padding=3), (8, 3, 64, 64)),
        (nn.Conv2d(64, 64, 3, groups=8, dilation=2), (8, 64, 32, 32)),
        (nn.Conv2d(64, 64, 3, groups=64), (32, 64, 56, 56)),
        (nn.Conv3d(16, 32, 3), (2, 16, 16, 16, 16)),
        (nn.ConvTranspose2d(64, 32, 4, stride=2), (8, 64, 16, 16)),
        (nn.ConvTranspose3d(16, 8, 2, stride=2), (2, 16, 8, 8, 8)),
        (nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)).to(memory_format=torch.channels_last), (4, 8, 9, 9)),
    ]
    results = []
    for flags in ({}, {"benchmark": True}, {"deterministic": True}):
        for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64):
            with torch.backends.cudnn.flags(enabled=True, **flags):
                results += [trains(layer.to(dtype), empty(*shape, dtype=dtype, grad=True)) for layer, shape in layers]
    fused = torch.cudnn_convolution_relu(empty(2, 8, 9, 9), empty(8, 8, 3, 3), empty(8), [1, 1], [1, 1], [1, 1], 1)
    return all(results) and fused.shape == (2, 8, 9, 9)


@case
def workspaces():
    figures = {
        "half": workspace(dtype=torch.float16),
        "half_channels_last": workspace(dtype=torch.float16, layout=torch.channels_last),
        "tf32": workspace(allow_tf32=True),
        "benchmark": workspace(benchmark=True, allow_tf32=True, batch=31),
        "after_benchmark": workspace(benchmark=True, allow_tf32=True, batch=31),
    }
    with torch.cuda.device(TURING):
        figures["turing"] = workspace()
    return figures


@case
def planners():
    """How many child processes there are, after convolutions on two kinds of GPU."""
    for gpu in (AMPERE, TURING):
        with torch.cuda.device(gpu):
            workspace(batch=2)
    return sum(len(path.read_text().split()) for path in Path("/proc/self/task").glob("*/children"))


@case
def full_gpu():
    """Input and output fit, and the preferred workspace does not."""
    with torch.cuda.device(SMALL):
        roomy = workspace(64, torch.float16)
        torch.cuda.empty_cache()
        _ballast = empty(torch.cuda.mem_get_info()[0] - 160 * MIB, dtype=torch.uint8)
        return {
            "roomy": roomy,
            "cached_plan": workspace(64, torch.float16),
            "new_plan": workspace(63, torch.float16),
            "benchmark": workspace(62, torch.float16, benchmark=True),
        }


@case
def recurrent_layouts():
    """Whether the parameters tile the flat buffer exactly, which makes PyTorch use it with no copy."""
    modules = [
        nn.LSTM(10, 32, 3, bidirectional=True, dropout=0.5),
        nn.LSTM(10, 32, 2, proj_size=8, bidirectional=True),
        nn.GRU(10, 32, 2, batch_first=True),
        nn.RNN(10, 32, nonlinearity="relu"),
    ]
    results = []
    for module in modules:
        spans = sorted((p.storage_offset(), p.storage_offset() + p.numel()) for p in module.cuda().parameters())
        ends = [0] + [end for _, end in spans]
        size = next(module.parameters()).untyped_storage().nbytes()
        module(empty(5, 4, 10))[0].sum().backward()
        results.append([start for start, _ in spans] == ends[:-1] and ends[-1] * 4 == size)
    return results


@case
def recurrent_memory():
    lstm, x = nn.LSTM(64, 256, 2, bias=False).cuda(), empty(128, 64, 64)
    packed = nn.utils.rnn.PackedSequence(empty(64 * 64, 64), torch.tensor([64] + [32] * 126))
    figures = {"training": kept(lambda: lstm(x)), "packed": kept(lambda: lstm(packed))}
    with torch.no_grad():
        return {**figures, "inference": kept(lambda: lstm(x))}


@case
def attention():
    figures = {}
    for gpu in (AMPERE, HOPPER):
        for backend in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"):
            with torch.cuda.device(gpu), sdpa_kernel(getattr(SDPBackend, backend)):
                q, k, v = (empty(4, 8, 2048, 64, dtype=torch.bfloat16, grad=True) for _ in range(3))
                out = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=0.125)
                figures[f"{backend} {gpu}"] = temporary(lambda out=out: out.backward(out.detach(), retain_graph=True))
    return figures


@case
def default_attention():
    with torch.cuda.device(HOPPER):
        q, k = empty(2, 8, 512, 64, dtype=torch.float16, grad=True), empty(2, 2, 512, 64, dtype=torch.float16)
        F.scaled_dot_product_attention(q, k, k, enable_gqa=True).sum().backward()
        F.scaled_dot_product_attention(q, q, q, empty(2, 1, 512, 512, dtype=torch.float16)).sum().backward()
        return list(q.grad.shape)


@case
def sampling_and_ctc():
    images, theta = empty(4, 3, 32, 32, grad=True), empty(4, 2, 3, grad=True)
    F.grid_sample(images, F.affine_grid(theta, [4, 3, 16, 16], align_corners=True), align_corners=True).sum().backward()
    scores, labels = empty(50, 4, 20, grad=True), torch.ones(40, dtype=torch.int32)
    loss = F.ctc_loss(scores, labels, [50] * 4, [10] * 4, reduction="none")
    loss.sum().backward()
    return [list(theta.grad.shape), list(scores.grad.shape), type(loss.grad_fn).__name__]


@case
def fft():
    torch.fft.irfft2(torch.fft.rfft2(empty(4, 3, 60, 60, grad=True))).sum().backward()
    signals = {
        name: empty(64, n, dtype=torch.complex64) for name, n in [("short", 1024), ("long", 2**16), ("prime", 1021)]
    }
    return {name: temporary(lambda x=x: torch.fft.fft(x)) for name, x in signals.items()}


@case
def factorisations():
    """The distinct `info` codes, which start as -1, and some pivots."""
    la, codes = torch.linalg, set()
    for shape in [(20, 20), (3, 20, 20), (2, 600, 600), (40, 40, 40)]:
        for dtype in (torch.float32, torch.complex128):
            a = empty(*shape, dtype=dtype)
            for factorise in (la.inv_ex, la.cholesky_ex, la.ldl_factor_ex, la.lu_factor_ex):
                results = tuple(factorise(a))
                results[-1].copy_(torch.full(shape[:-2], -1, dtype=torch.int32))
                factorise(a, out=results)
                codes.update(results[-1].cpu().flatten().tolist())
    return {"codes": sorted(codes), "pivots": la.lu_factor_ex(empty(5, 5)).pivots.cpu().tolist()}


@case
def sparse():
    dense, csr = empty(64, 64), torch.eye(64).to_sparse_csr().cuda()
    coo, blocks = torch.eye(64).to_sparse().cuda(), torch.eye(64).to_sparse_bsr((4, 4)).cuda()
    products = [coo @ dense, csr @ dense, blocks @ dense, torch.sparse.sampled_addmm(csr, dense, dense)]
    products += [torch.triangular_solve(dense, csr).solution, torch.triangular_solve(dense, blocks).solution]
    return {
        "shapes": sorted({tuple(product.shape) for product in products}),
        "vector": list((csr @ empty(64)).shape),
        "sum_entries": (csr + csr)._nnz(),
        "compressed_bytes": torch._cslt_compress(empty(256, 256, dtype=torch.float16)).nbytes,
    }


@case
def sparse_times_sparse():
    csr = torch.eye(64).to_sparse_csr().cuda()
    return (csr @ csr)._nnz()


@case
def narrow_products():
    with torch.cuda.device(HOPPER):
        integers, floats = empty(64, 64, dtype=torch.int8), empty(64, 64, dtype=torch.float8_e4m3fn)
        scaled = torch._scaled_mm(floats, floats.t(), empty(1), empty(1), out_dtype=torch.bfloat16)
        compressed = torch._cslt_compress(empty(256, 256, dtype=torch.float16))
        structured = torch._cslt_sparse_mm(compressed, empty(256, 64, dtype=torch.float16))
        return [str(torch._int_mm(integers, integers.t()).dtype), str(scaled.dtype), list(structured.shape)]


def outcome(run):
    try:
        return {"value": run()}
    except Exception:
        return {"error": traceback.format_exc()}


if __name__ == "__main__":
    print(json.dumps({name: outcome(CASES[name]) for name in sys.argv[1:] or CASES}))
