"""Operators that read results back from the GPU, and a convolution whose workspace does not fit."""

import torch
import torch.nn.functional as F

MIB = 2**20
la = torch.linalg
CALLS = [la.inv, la.svd, la.svdvals, la.eigh, la.eig, la.qr, la.cholesky, la.lu, la.det, la.slogdet, la.pinv]
CALLS += [la.matrix_rank, lambda a: la.solve(a, a), lambda a: la.lstsq(a, a)[0], lambda a: torch.cholesky_solve(a, a)]


def shapes(result):
    return [tensor.shape for tensor in (result if isinstance(result, tuple) else [result])]


def linear_algebra():
    """On results of heavy products, whose values nobody computed."""
    for shape in [(20, 20), (3, 40, 40), (2, 600, 600)]:
        factor = torch.randn(*shape[:-1], 2**22 // shape[-1], device="cuda")
        a = factor @ factor.mT
        small = torch.eye(4).expand(*shape[:-2], 4, 4)
        for call in CALLS:
            expected = [tuple(shape[-1] if n == 4 else n for n in size) for size in shapes(call(small))]
            assert shapes(call(a)) == expected, call
    print("linear algebra ran")


def convolve(batch):
    x = torch.empty(batch, 128, 64, 64, dtype=torch.float16, device="cuda")
    w = torch.empty(128, 128, 3, 3, dtype=torch.float16, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    _y = F.conv2d(x, w, padding=1)
    return (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) // MIB


linear_algebra()
torch.cuda.empty_cache()
roomy = convolve(64)
torch.cuda.empty_cache()
print("workspaces", roomy, convolve(600))
