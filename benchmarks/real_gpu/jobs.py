"""Small jobs that need only torch. Each prints what it measured as a line of JSON after "figures"."""

from __future__ import annotations

import json
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

WARM_UP, TIMED = 3, 5


class Residual(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.into, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Any) -> Any:
        q, k, v = self.into(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        return self.out(nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


class Recurrent(nn.LSTM):
    def forward(self, x: Any) -> Any:
        return super().forward(x)[0]


def convolutions(groups: Callable[[int], int]) -> nn.Module:
    def unit(into: int, out: int, size: int, **options: int) -> list[nn.Module]:
        return [nn.Conv2d(into, out, size, padding=size // 2, bias=False, **options), nn.BatchNorm2d(out), nn.ReLU()]

    layers = unit(3, 64, 7, stride=2)
    for width in (128, 256, 512, 1024):
        layers += unit(width // 2, width, 3, stride=2)
        layers += [Residual(*unit(width, width, 3, groups=groups(width)), *unit(width, width, 1)) for _ in range(2)]
    return nn.Sequential(*layers)


def transformer(width: int = 768) -> nn.Module:
    def block() -> list[nn.Module]:
        feed = (nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        return [Residual(nn.LayerNorm(width), Attention(width)), Residual(*feed)]

    return nn.Sequential(*(part for _ in range(8) for part in block()))


# A model, the shape of a sample, and a batch that fits in 4 GiB.
MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...], int]] = {
    "transformer": (transformer, (512, 768), 8),
    "tiny_transformer": (lambda: transformer(128), (32, 128), 4),
    "convnet": (lambda: convolutions(lambda _: 1), (3, 224, 224), 32),
    "depthwise": (lambda: convolutions(lambda width: width), (3, 224, 224), 32),
    "lstm": (lambda: Recurrent(512, 1024, 2, batch_first=True), (128, 512), 32),
}


def trainer(name: str, options: list[str]) -> Callable[[int], None]:
    """The job's step, for any batch. The options are amp, tf32, nhwc and benchmark."""
    build, shape, _ = MODELS[name]
    torch.backends.cudnn.benchmark = "benchmark" in options
    torch.backends.cuda.matmul.allow_tf32 = "tf32" in options
    order = {"memory_format": torch.channels_last} if "nhwc" in options else {}
    model = build().to("cuda", **order)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0)

    def step(batch: int) -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16, enabled="amp" in options):
            loss = model(torch.randn(batch, *shape, device="cuda").to("cuda", **order)).mean()
        loss.backward()
        optimizer.step()

    return step


def outside_allocator() -> int:
    """What contexts and libraries hold, and any other process."""
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def train(name: str, batch: str, *options: str) -> dict[str, Any]:
    step = trainer(name, list(options))
    for number in range(WARM_UP + TIMED):
        if number == WARM_UP:
            torch.cuda.synchronize()
            first_peak, start = torch.cuda.max_memory_allocated(), time.perf_counter()
            torch.cuda.reset_peak_memory_stats()
        step(int(batch) or MODELS[name][2])
    overhead = outside_allocator()
    return {
        "step_seconds": round((time.perf_counter() - start) / TIMED, 6),
        "first_peak_bytes": first_peak,  # with cuDNN's trials
        "peak_bytes": torch.cuda.max_memory_allocated(),
        "reserved_bytes": torch.cuda.max_memory_reserved(),
        "overhead_bytes": overhead,
    }


def boundary(name: str, *options: str) -> dict[str, Any]:
    """The largest batch that fits and the smallest that runs out, to within 1%."""
    step, fits, fails = trainer(name, list(options)), 0, 0
    step(1)
    while not fails or fails - fits > max(fits // 100, 1):
        batch = (fits + fails) // 2 if fails else max(fits * 2, 16)
        try:
            step(batch)
            fits = batch
        except torch.cuda.OutOfMemoryError:
            fails = batch
        torch.cuda.empty_cache()
    return {"fits": fits, "fails": fails}


def context() -> dict[str, Any]:
    torch.ones(1, device="cuda")
    gpu = torch.cuda.get_device_properties(0)
    return {
        "name": gpu.name,
        "capacity_bytes": gpu.total_memory,
        "multiprocessors": gpu.multi_processor_count,
        "context_bytes": outside_allocator(),
        "torch": torch.__version__,
        "cudnn": torch.backends.cudnn.version(),
    }


def _join(rank: int, ranks: int) -> None:
    torch.cuda.set_device(rank)
    payload = torch.ones(1 << 26, device="cuda")
    before = outside_allocator()
    torch.distributed.init_process_group("nccl", rank=rank, world_size=ranks)
    for _ in range(2):  # the first connects
        start = time.perf_counter()
        torch.distributed.all_reduce(payload)
        torch.cuda.synchronize()
    seconds = round(time.perf_counter() - start, 6)
    if not rank:
        say({"ranks": ranks, "nccl_bytes": outside_allocator() - before, "all_reduce_256_mib_seconds": seconds})
    torch.distributed.destroy_process_group()


def nccl() -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]))
    ranks = torch.cuda.device_count()
    torch.multiprocessing.spawn(_join, (ranks,), ranks)


def say(figures: dict[str, Any] | None) -> None:
    if figures is not None:
        print("figures", json.dumps(figures), flush=True)


if __name__ == "__main__":
    say({job.__name__: job for job in (train, boundary, context, nccl)}[sys.argv[1]](*sys.argv[2:]))
