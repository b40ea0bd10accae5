"""The live blocks of one GPU, as the allocator lists them."""

from __future__ import annotations

import bisect
import collections
from typing import Any

import torch

from ...compat.tensors import local_shard, no_torch_function
from ...events.base import Frame
from ...events.census import Slice
from ...inspect import sites

_MOST_SLICES = 600


class AllocatorBlock:
    def __init__(self, address: int, size: int, frames: list[dict[str, Any]]) -> None:
        self.address, self.size = address, size
        self._frames = frames  # innermost first; empty if the memory history was off
        self.category: str | None = None
        self.module: str | None = None
        self.dtype: Any = None

    def line(self) -> tuple[str, int] | None:
        """The innermost line of the user's code."""
        return _user_line(self._frames)

    def place(self) -> tuple[str, int] | None:
        """The innermost line outside torch, be it the user's or a library's."""
        lines = ((frame["filename"], frame["line"]) for frame in self._frames)
        return next((line for line in lines if sites.is_user(line[0]) or sites.is_above_torch(line[0])), None)

    def model_call(self) -> tuple[str, int] | None:
        """The user's line that ran the model, if a model made this block."""
        forwards = [depth for depth, frame in enumerate(self._frames) if frame["name"] == "forward"]
        return _user_line(self._frames[forwards[-1] + 1 :]) if forwards else None


def _user_line(frames: list[dict[str, Any]]) -> tuple[str, int] | None:
    return next(((frame["filename"], frame["line"]) for frame in frames if sites.is_user(frame["filename"])), None)


def site(line: tuple[str, int] | None) -> Frame | None:
    return line and sites.locate(*line)


class AllocatorBlocks:
    def __init__(self, device: int) -> None:
        self._device = device
        self.all: list[AllocatorBlock] = []
        self.largest_idle = 0
        for segment in torch.cuda.memory_snapshot():
            address = segment["address"]
            for block in segment["blocks"] if segment["device"] == device else []:
                if block["state"] == "active_allocated":
                    self.all.append(
                        AllocatorBlock(block.get("address", address), block["size"], block.get("frames", []))
                    )
                elif block["state"] == "inactive":
                    self.largest_idle = max(self.largest_idle, block["size"])
                address += block["size"]
        self.all.sort(key=lambda block: block.address)
        self._starts = [block.address for block in self.all]

    def unclaimed(self, tensor: Any) -> AllocatorBlock | None:
        """The tensor's block, unless it is elsewhere or was claimed before."""
        address = address_of(tensor)
        position = bisect.bisect_right(self._starts, address) - 1
        if position < 0:
            return None
        block = self.all[position]
        return None if address >= block.address + block.size or block.category else block

    def claim(self, tensor: Any, category: str, module: str | None = None) -> AllocatorBlock | None:
        block = self.unclaimed(tensor)
        if block:
            block.category, block.module, block.dtype = category, module, tensor.dtype
        return block

    def slices(self) -> tuple[list[Slice], list[Frame]]:
        """The blocks by category, module and line. Where there are many, the small ones go to their module's parent."""
        sizes: collections.Counter[tuple[str, str, tuple[str, int] | None]] = collections.Counter()
        for block in self.all:
            sizes[block.category or "", block.module or "", block.place()] += block.size
        while len(sizes) > _MOST_SLICES:
            for key, size in sizes.most_common()[_MOST_SLICES // 2 :]:
                sizes[key] -= size
                sizes[key[0], key[1].rpartition(".")[0], None] += size
            sizes = +sizes
        numbers = {place: number for number, place in enumerate(dict.fromkeys(key[2] for key in sizes if key[2]))}
        slices = [
            Slice(size, kind, module or None, place and numbers[place])
            for (kind, module, place), size in sizes.most_common()
        ]
        return slices, [sites.locate(*place) for place in numbers]


def address_of(tensor: Any) -> int:
    """The tensor's address, or 0 if it has no memory of its own on a GPU."""
    try:
        with no_torch_function():
            local = local_shard(tensor)
            return int(local.data_ptr()) if local.is_cuda else 0
    except (RuntimeError, TypeError):
        return 0
