"""Reads a SPEC: the GPUs of a machine, as people type them and as `nvidia-smi` prints them."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterable

from ..errors import UserError
from ..sizes import GIB, MIB, TIB, format_size, is_size, parse_size
from .catalog import CATALOG, GpuSpec, mig_slice

MAX_GPUS = 4096

# Brands and form factors, which tell no two GPUs apart. A GPU that is not called PCIe is taken to be the SXM one.
_NOISE = re.compile(
    r"^\s*gpu(\s*\d+\s*:|\s*:|\s)|\(uuid[^)]*\)|nvidia|geforce|tesla|quadro|generation|blackwell|edition|active|gpu"
    r"|sxm\d?(?![a-z\d])|hbm\de?|rtx|gtx"
)
_GIGABYTES = re.compile(r"(?<![a-z\d.])(\d{1,4}) ?g(?:i?b)?(?![a-z\d.])")
_MIG = re.compile(r"(.+?)[\s_-]+(?:mig[\s_-]+)?(\d)g\.(\d{1,3})gb\s*", re.ASCII)
_COUNTED = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        r"(?P<name>.+):\s*(?P<count>\d+)",
        r"(?P<count>\d+)\s*[x×*](?P<name>.+)",
        r"(?P<name>.+)(?<![rg]t)[x×*]\s*(?P<count>\d+)",
    )
]
_SIZED = re.compile(
    r"(?P<size>[^@]+?)(?:\s*@\s*(?:sm_?)?(?P<major>[5-9]|1\d)\.?(?P<minor>\d))?", re.ASCII | re.IGNORECASE
)
_USABLE = 0.87  # the least share of its nominal size that a GPU offers


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", _NOISE.sub("", name.lower()))


def _model(name: str) -> str:
    """The name without its size and form factor, which people put in any order."""
    return _key(_GIGABYTES.sub("", name.lower()).replace("pcie", ""))


def _names(gpu: GpuSpec) -> tuple[str, ...]:
    return gpu.name, gpu.label, *gpu.aliases


# Where two GPUs share a label, the smaller comes first in the catalog and wins.
_BY_KEY = {_key(name): gpu for gpu in reversed(CATALOG) for name in _names(gpu)}


def gpus_named(name: str) -> list[GpuSpec]:
    """The GPUs that go by this name, in all the sizes that it allows. The one that it usually means comes first."""
    name = name.lower()
    if mig := _MIG.fullmatch(name):
        return list(filter(None, (mig_slice(gpu, int(mig[2]), int(mig[3])) for gpu in gpus_named(mig[1]))))
    model, sizes = _model(name), [int(size) * GIB for size in _GIGABYTES.findall(name)]
    alike = [
        gpu
        for gpu in CATALOG
        if model in map(_model, _names(gpu)) and all(_USABLE <= gpu.capacity_bytes / (size or 1) <= 1 for size in sizes)
    ]
    alike.sort(key=lambda gpu: ("pcie" in gpu.name) != ("pcie" in name))
    return list(dict.fromkeys(filter(None, [_BY_KEY.get(_key(name)), *alike])))


def find_gpu(name: str) -> GpuSpec | None:
    return next(iter(gpus_named(name)), None)


def parse_spec(spec: str) -> list[GpuSpec]:
    """Read a comma list of GPUs with counts into one entry a GPU."""
    gpus: list[GpuSpec] = []
    for entry in spec.split(","):
        gpu, count = _counted(entry.strip())
        if gpu is None or not count:
            raise UserError(
                f"{entry.strip()!r} in {spec!r} is not a GPU with an optional count.",
                "Write GPU or GPU:COUNT, such as t4, h100:8 or 24GiB:2, with commas between different GPUs.",
            )
        if len(gpus) + count > MAX_GPUS:
            raise UserError(f"{spec!r} asks for more than {MAX_GPUS:,} GPUs.", "Give a smaller count.")
        gpus += [gpu] * count
    return gpus


def format_spec(names: Iterable[str]) -> str:
    """The SPEC of these GPUs, one name for each."""
    groups = [(name, len(list(alike))) for name, alike in itertools.groupby(names)]
    return ",".join(name if count == 1 else f"{name}:{count}" for name, count in groups)


def _counted(entry: str) -> tuple[GpuSpec | None, int]:
    matches = filter(None, (pattern.fullmatch(entry) for pattern in _COUNTED))
    readings = [(entry, 1), *((each["name"].strip(), int(each["count"].lstrip("0")[:9] or 0)) for each in matches)]
    for name, count in readings:
        if gpu := _sized_gpu(name) or find_gpu(name):
            return gpu, count
    name = readings[1][0] if len(readings) > 1 else entry
    if name and ":" not in name:
        raise _unknown(name)
    return None, 0


def _sized_gpu(text: str) -> GpuSpec | None:
    match = _SIZED.fullmatch(text)
    if match is None or not is_size(match["size"]):
        return None
    size = parse_size(match["size"])
    if size > 16 * TIB:
        raise UserError(f"A GPU of {format_size(size)} is too large to rehearse.", "Give a size of at most 16TiB.")
    name = match["size"].replace(" ", "")
    if not match["major"]:
        return GpuSpec(name, "Virtual GPU", size, 400 * MIB, (8, 6), 82, False)
    capability = int(match["major"]), int(match["minor"])
    alike = [gpu for gpu in CATALOG if gpu.compute_capability == capability]
    nearest = min(alike or CATALOG, key=lambda gpu: abs(gpu.capacity_bytes - size))
    name += "@{}.{}".format(*capability)
    return GpuSpec(name, "Virtual GPU", size, nearest.context_bytes, capability, nearest.multiprocessors, True)


def _unknown(name: str) -> UserError:
    keys = difflib.get_close_matches(_key(name), _BY_KEY, n=6, cutoff=0.5)
    nearest = list(dict.fromkeys(_BY_KEY[key].name for key in keys))[:3]
    suggestion = f"Did you mean {' or '.join(nearest)}? " if nearest else ""
    return UserError(
        f"There is no GPU named {name!r}.",
        f"{suggestion}`oomless gpus` lists them. A size with a compute capability works too, such as 16GiB@7.5.",
    )
