"""Gives a list the length that it would have after the iterations that are left out, and the GPU memory with it."""

from __future__ import annotations

import collections
import copy
import itertools
from typing import Any

import torch

from ...inspect.objects import leaves
from .packing import stride_near
from .terms import is_array, is_tensor

_BLOCK = 512  # to which the allocator rounds
_MOST_COPIES = 128  # of one item, unless more are needed to fill the allocator's segments as the items would
_TEMPLATES = 4  # at least so many of the latest items are repeated in turn
_DEPTH, _MOST_PARTS = 3, 64
_PADDING = "_oomless_padding"  # marks a tensor whose storage stands for several


def _storages(item: Any) -> dict[int, int]:
    """The sizes of the GPU storages that an item holds, by their address."""
    tensors = [each for each in leaves(item, is_tensor, _DEPTH, _MOST_PARTS) if _is_dense_on_gpu(each)]
    storages = [tensor.untyped_storage() for tensor in tensors]
    return {storage.data_ptr(): -(-storage.nbytes() // _BLOCK) * _BLOCK for storage in storages}


def _is_dense_on_gpu(tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and tensor.is_cuda and tensor.layout is torch.strided and not tensor.is_nested


def _is_padding(item: Any) -> bool:
    return any(_PADDING in vars(each) for each in leaves(item, is_tensor, _DEPTH, _MOST_PARTS))


def _own_storages(items: Any, back: int) -> dict[int, int]:
    """Those of an item that the one before it does not share."""
    shared = _storages(items[-back - 1]) if len(items) > back else {}
    return {address: size for address, size in _storages(items[-back]).items() if address not in shared}


def bytes_of_latest(items: Any) -> int:
    return 0 if isinstance(items[-1], (int, float, str)) else sum(_own_storages(items, 1).values())


def bytes_on_host(items: Any) -> int:
    """What the tensors and arrays of the last item take on the host, unless the item before it has them too."""

    def parts(item: Any) -> list[Any]:
        found = leaves(item, lambda each: is_tensor(each) or is_array(each), _DEPTH, _MOST_PARTS)
        return [
            each for each in found if is_array(each) or (each.device.type == "cpu" and each.layout is torch.strided)
        ]

    shared = {id(each) for each in parts(items[-2])} if len(items) > 1 else set()
    return sum(each.nbytes for each in parts(items[-1]) if id(each) not in shared and _owns_its_memory(each))


def _owns_its_memory(data: Any) -> bool:
    """A part of a larger array, such as a row of a dataset, takes nothing of its own."""
    whole = getattr(data.base, "nbytes", 0) if is_array(data) else data.untyped_storage().nbytes()
    return whole <= data.nbytes


def resize(items: Any, length: int, period: int, copied: set[int]) -> int:
    """Trim a list or pad it with its latest items. Return the bytes that were allocated.

    An iteration adds `period` items. `copied` are the storages that the padding of another list has accounted for.
    """
    missing = length - len(items)
    if missing <= 0:
        if isinstance(items, collections.deque):
            collections.deque((items.popleft() for _ in range(-missing)), maxlen=0)
        else:
            del items[:-missing]
        return 0
    latest = range(1, min(len(items), -(-_TEMPLATES // period) * period) + 1)
    real = len(list(itertools.takewhile(lambda back: not _is_padding(items[-back]), latest)))
    templates = [(items[-back], _own_storages(items, back)) for back in range(real - real % period or real or 1, 0, -1)]
    templates = [(item, {at: size for at, size in own.items() if at not in copied}) for item, own in templates]
    copied.update(address for _, own in templates for address in own)
    sizes = [size for _, own in templates for size in own.values() if size]
    stride, allocated = stride_near(-(-missing // (_MOST_COPIES * len(templates))), sizes), 0
    for start, (item, own) in zip(range(0, missing, stride), itertools.cycle(templates)):
        count = min(stride, missing - start)
        items.extend([_copy(item, own, count, _DEPTH) if own else item] * count)
        allocated += sum(own.values()) * count
    return allocated


def _copy(item: Any, own: dict[int, int], count: int, depth: int) -> Any:
    """A like item, whose tensors hold as much as `count` of them would."""
    if is_tensor(item):
        size = own.get(item.untyped_storage().data_ptr()) if _is_dense_on_gpu(item) else None
        if not size:
            return item
        block = torch.empty(size * count // item.element_size(), dtype=item.dtype, device=item.device)
        view = block.as_strided(item.shape, item.stride(), item.storage_offset())
        setattr(view, _PADDING, True)
        return view
    if not depth:
        return item
    if isinstance(item, (list, tuple)):
        parts = [_copy(each, own, count, depth - 1) for each in item]
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
    if isinstance(item, dict) or hasattr(item, "__dict__"):
        made = copy.copy(item)
        fields = made if isinstance(made, dict) else vars(made)
        for key, each in list(fields.items()):
            fields[key] = _copy(each, own, count, depth - 1)
        return made
    return item
