"""The catalog of GPUs. `gpus.csv` holds the figures, and docs/internals/catalog.md explains it."""

from __future__ import annotations

import csv
import dataclasses
from dataclasses import dataclass
from pathlib import Path

from ..probe.events.job import CardInfo, Speeds
from ..sizes import GIB, MIB

_MIG_PARTS, _MIG_USABLE = 7, 0.95
# How far the capacity in an error may be from the catalog's, which is the smallest seen. Windows reports all of it.
_SEEN_BELOW, _SEEN_ABOVE = 0.995, 1.03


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
    speeds: Speeds | None = None
    is_common: bool = False  # easy to rent or buy, so it may be suggested

    @property
    def has_nvlink(self) -> bool:
        return bool(self.speeds and self.speeds.nvlink)

    @property
    def card(self) -> CardInfo:
        """What a record keeps of it."""
        architecture = "sm_{}{}".format(*self.compute_capability)
        return CardInfo(self.label, self.capacity_bytes, architecture, self.estimated, self.speeds, self.context_bytes)


def _from_row(row: dict[str, str]) -> GpuSpec:
    fp32, tf32, half = (float(row[name] or row["fp32"]) * 1e12 for name in ("fp32", "tf32", "half"))
    memory, nvlink, host = (float(row[name] or 0) * 1e9 for name in ("bandwidth", "nvlink", "pcie"))
    return GpuSpec(
        row["name"],
        row["label"],
        int(row["capacity"]) * MIB,
        int(row["context"]) * MIB,
        divmod(int(row["capability"]), 10),
        int(row["multiprocessors"]),
        row["memory"] != "seen",
        tuple(row["aliases"].split()),
        Speeds(fp32, tf32, half, memory, nvlink or None, host, float(row["watts"]), int(row["multiprocessors"])),
        bool(row["common"]),
    )


_ROWS = Path(__file__).with_name("gpus.csv").read_text(encoding="utf-8").splitlines()
CATALOG: tuple[GpuSpec, ...] = tuple(map(_from_row, csv.DictReader(_ROWS)))


def mig_slice(gpu: GpuSpec, parts: int, gigabytes: int) -> GpuSpec | None:
    """A MIG instance such as 3g.20gb, with its share of the GPU. None if the GPU has no such instance."""
    share, capacity = parts / _MIG_PARTS, int(gigabytes * GIB * _MIG_USABLE)
    can_be_split = gpu.compute_capability[0] >= 8 and gpu.compute_capability[1] in (0, 3)
    if not (can_be_split and gpu.speeds and 0 < share <= 1 and 0 < capacity <= gpu.capacity_bytes):
        return None
    multiprocessors = int(gpu.multiprocessors * share)
    whole, profile = gpu.speeds, f"{parts}g.{gigabytes}gb"
    flops = {name: getattr(whole, name) * share for name in ("fp32", "tf32", "half")}
    speeds = dataclasses.replace(
        whole,
        memory=whole.memory * capacity / gpu.capacity_bytes,
        nvlink=None,
        multiprocessors=multiprocessors,
        **flops,
    )
    return dataclasses.replace(
        gpu,
        name=f"{gpu.name}-{profile}",
        label=f"{gpu.label} MIG {profile}",
        capacity_bytes=capacity,
        context_bytes=int(gpu.context_bytes * (1 + 4 * share) / 5),
        multiprocessors=multiprocessors,
        estimated=True,
        aliases=(),
        speeds=speeds,
        is_common=False,
    )


def gpus_of_capacity(capacity_bytes: int) -> list[GpuSpec]:
    """The GPUs that may report this capacity, the likeliest first: a common one, and then the nearest."""
    near = (gpu for gpu in CATALOG if _SEEN_BELOW <= capacity_bytes / gpu.capacity_bytes <= _SEEN_ABOVE)
    return sorted(near, key=lambda gpu: (not gpu.is_common, abs(gpu.capacity_bytes - capacity_bytes)))
