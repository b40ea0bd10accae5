"""The catalog of GPUs, and the SPEC that chooses among them."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass

from ..errors import UserError
from ..sizes import MIB, TIB, format_size, is_size, parse_size

MAX_GPUS = 4096


@dataclass(frozen=True)
class GpuSpec:
    name: str
    label: str  # what the GPU calls itself
    capacity_bytes: int
    context_bytes: int
    compute_capability: tuple[int, int]
    multiprocessors: int
    estimated: bool  # the capacity or the context was not seen in a public log
    aliases: tuple[str, ...] = ()


def _seen(
    name: str, label: str, capacity: int, context: int, capability: int, multiprocessors: int, *aliases: str
) -> GpuSpec:
    return GpuSpec(name, label, capacity * MIB, context * MIB, divmod(capability, 10), multiprocessors, False, aliases)


def _guess(
    name: str, label: str, capacity: int, context: int, capability: int, multiprocessors: int, *aliases: str
) -> GpuSpec:
    return GpuSpec(name, label, capacity * MIB, context * MIB, divmod(capability, 10), multiprocessors, True, aliases)


# Sizes are in MiB: the smallest capacity and the largest context seen. An estimated context is that of the nearest
# GPU of the same generation, scaled by multiprocessors, since most of a context is stack space for their threads.
CATALOG: tuple[GpuSpec, ...] = (
    _guess("p100", "Tesla P100-PCIE-16GB", 16270, 300, 60, 56),
    _guess("gtx1080ti", "NVIDIA GeForce GTX 1080 Ti", 11165, 200, 61, 28),
    _guess("p6000", "Quadro P6000", 24443, 200, 61, 30),
    _guess("v100-16gb", "Tesla V100-SXM2-16GB", 16159, 379, 70, 80, "v100"),
    _seen("v100-32gb", "Tesla V100-SXM2-32GB", 32494, 379, 70, 80),
    _seen("t4", "Tesla T4", 14909, 140, 75, 40),
    _guess("rtx2060", "NVIDIA GeForce RTX 2060", 5740, 130, 75, 30),
    _guess("rtx2080", "NVIDIA GeForce RTX 2080", 7780, 160, 75, 46),
    _seen("rtx2080ti", "NVIDIA GeForce RTX 2080 Ti", 11019, 197, 75, 68),
    _guess("titanrtx", "NVIDIA TITAN RTX", 24217, 210, 75, 72),
    _guess("rtx8000", "Quadro RTX 8000", 48400, 210, 75, 72),
    _guess("rtx3060", "NVIDIA GeForce RTX 3060", 11938, 160, 86, 28, "rtx3060-12gb"),
    _guess("rtx3070", "NVIDIA GeForce RTX 3070", 7840, 200, 86, 46),
    _seen("rtx3080", "NVIDIA GeForce RTX 3080", 9851, 258, 86, 68, "rtx3080-10gb"),
    _guess("rtx3080ti", "NVIDIA GeForce RTX 3080 Ti", 11900, 300, 86, 80),
    _seen("rtx3090", "NVIDIA GeForce RTX 3090", 24259, 256, 86, 82),
    _guess("rtx3090ti", "NVIDIA GeForce RTX 3090 Ti", 24110, 320, 86, 84),
    _guess("a10", "NVIDIA A10", 22516, 290, 86, 72),
    _guess("a10g", "NVIDIA A10G", 22500, 310, 86, 80),
    _guess("a40", "NVIDIA A40", 45400, 328, 86, 84),
    _guess("rtxa4000", "NVIDIA RTX A4000", 15970, 210, 86, 48),
    _guess("rtxa5000", "NVIDIA RTX A5000", 24110, 260, 86, 64),
    _seen("rtxa6000", "NVIDIA RTX A6000", 48676, 328, 86, 84),
    _guess("a30", "NVIDIA A30", 24060, 300, 80, 56),
    _seen("a100-40gb", "NVIDIA A100-SXM4-40GB", 40326, 506, 80, 108, "a100"),
    _seen("a100-80gb", "NVIDIA A100-SXM4-80GB", 81050, 493, 80, 108, "a800", "a800-80gb"),
    _guess("rtx4060", "NVIDIA GeForce RTX 4060", 7800, 150, 89, 24, "rtx4060-8gb"),
    _guess("rtx4060ti-8gb", "NVIDIA GeForce RTX 4060 Ti", 7800, 180, 89, 34, "rtx4060ti"),
    _guess("rtx4060ti-16gb", "NVIDIA GeForce RTX 4060 Ti", 15940, 180, 89, 34),
    _guess("rtx4070", "NVIDIA GeForce RTX 4070", 11870, 220, 89, 46),
    _guess("rtx4070ti", "NVIDIA GeForce RTX 4070 Ti", 11870, 270, 89, 60),
    _guess("rtx4080", "NVIDIA GeForce RTX 4080", 15940, 330, 89, 76),
    _seen("rtx4090", "NVIDIA GeForce RTX 4090", 24177, 504, 89, 128),
    _seen("l4", "NVIDIA L4", 22518, 181, 89, 58),
    _guess("l40", "NVIDIA L40", 45400, 550, 89, 142),
    _guess("l40s", "NVIDIA L40S", 45589, 550, 89, 142),
    _guess("rtx6000ada", "NVIDIA RTX 6000 Ada Generation", 48500, 550, 89, 142),
    _seen("h100", "NVIDIA H100 80GB HBM3", 81009, 689, 90, 132, "h100-80gb", "h800"),
    _guess("h100-nvl", "NVIDIA H100 NVL", 95200, 689, 90, 132),
    _guess("h200", "NVIDIA H200", 143155, 689, 90, 132, "h200-141gb"),
    _guess("b200", "NVIDIA B200", 182600, 780, 100, 148),
    _guess("rtx5070", "NVIDIA GeForce RTX 5070", 11750, 220, 120, 48),
    _guess("rtx5070ti", "NVIDIA GeForce RTX 5070 Ti", 15820, 270, 120, 70),
    _guess("rtx5080", "NVIDIA GeForce RTX 5080", 15820, 310, 120, 84),
    _seen("rtx5090", "NVIDIA GeForce RTX 5090", 32113, 504, 120, 170),
    _guess("rtxpro6000", "NVIDIA RTX PRO 6000 Blackwell", 97200, 560, 120, 188),
)

# Brands and form factors, which do not tell GPUs of different capacity apart.
_NOISE = re.compile(r"nvidia|geforce|tesla|quadro|generation|blackwell|pcie|sxm\d?(?![a-z\d])|hbm\de?|rtx|gtx")


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", _NOISE.sub("", name.lower()))


# Where two GPUs share a label, the smaller comes first in the catalog and wins.
_BY_KEY = {_key(name): gpu for gpu in reversed(CATALOG) for name in (gpu.name, gpu.label, *gpu.aliases)}


def find_gpu(device_name: str) -> GpuSpec | None:
    """The GPU with this name, as a user types it or as NVML reports it."""
    return _BY_KEY.get(_key(device_name))


def parse_spec(spec: str) -> list[GpuSpec]:
    """Read a comma list of GPU[:COUNT] into one entry a GPU."""
    gpus: list[GpuSpec] = []
    for entry in spec.split(","):
        name, colon, count = (part.strip() for part in entry.partition(":"))
        if not name or (colon and not re.fullmatch(r"0*[1-9][0-9]{0,8}", count)):
            raise UserError(
                f"{entry.strip()!r} in {spec!r} is not a GPU with an optional count.",
                "Write GPU or GPU:COUNT, such as t4, h100:8 or 24GiB:2, with commas between different GPUs.",
            )
        copies = int(count.lstrip("0") or 1)
        if len(gpus) + copies > MAX_GPUS:
            raise UserError(f"{spec!r} asks for more than {MAX_GPUS:,} GPUs.", "Give a smaller count.")
        gpus += [_sized_gpu(name) if is_size(name) else _named_gpu(name)] * copies
    return gpus


def _sized_gpu(text: str) -> GpuSpec:
    size = parse_size(text)
    if size > 16 * TIB:
        raise UserError(f"A GPU of {format_size(size)} is too large to rehearse.", "Give a size of at most 16TiB.")
    return GpuSpec(text.replace(" ", ""), "Virtual GPU", size, 400 * MIB, (8, 6), 82, False)


def _named_gpu(name: str) -> GpuSpec:
    if gpu := find_gpu(name):
        return gpu
    keys = difflib.get_close_matches(_key(name), _BY_KEY, n=6, cutoff=0.5)
    nearest = list(dict.fromkeys(_BY_KEY[key].name for key in keys))[:3]
    suggestion = f"Did you mean {' or '.join(nearest)}? " if nearest else ""
    raise UserError(
        f"There is no GPU named {name!r}.", f"{suggestion}`oomless gpus` lists them; a size such as 16GiB works too."
    )
