"""The live blocks of one GPU, as the allocator lists them."""

from __future__ import annotations

import bisect
from typing import Any

import torch

from ...compat.tensors import local_shard, no_torch_function
from ...events.base import Frame
from ...inspect import sites


class AllocatorBlock:
    def __init__(self, address: int, size: int, frames: list[dict[str, Any]]) -> None:
        self.address, self.size = address, size
        self._frames = frames  # innermost first; empty if the memory history was off
        self.category: str | None = None
        self.module: str | None = None

    def line(self) -> tuple[str, int] | None:
        """The innermost line of the user's code."""
        return _user_line(self._frames)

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

    def claim(self, tensor: Any, category: str, module: str | None = None) -> AllocatorBlock | None:
        """The tensor's block, unless it is elsewhere or was claimed before."""
        address = address_of(tensor)
        position = bisect.bisect_right(self._starts, address) - 1
        if position < 0:
            return None
        block = self.all[position]
        if address >= block.address + block.size or block.category:
            return None
        block.category, block.module = category, module
        return block


def address_of(tensor: Any) -> int:
    """The tensor's address, or 0 if it has no memory of its own on a GPU."""
    try:
        with no_torch_function():
            local = local_shard(tensor)
            return int(local.data_ptr()) if local.is_cuda else 0
    except (RuntimeError, TypeError):
        return 0
