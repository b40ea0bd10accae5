"""How large a sample or a batch is, whatever it is made of."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple, cast

import torch

from .objects import leaves

_MOST_TENSORS, _MOST_PARTS = 1024, 512  # in one container
_NUMBER_BYTES = 8
_CHARACTER_BYTES = 2  # text is tokenised later, at about four characters an id


class Size(NamedTuple):
    bytes: int
    shape: tuple[int, ...]  # of its largest part, which decides how others are padded


def size_of(value: Any) -> Size:
    found = list(parts(value))
    return Size(sum(part.bytes for part in found), max(found, default=Size(0, ())).shape)


def parts(value: Any) -> Iterator[Size]:
    """Yield the size of each tensor, array, image, text and list of numbers inside."""
    for leaf in leaves(value, lambda each: _own_size(each) is not None, 6, _MOST_PARTS):
        yield cast(Size, _own_size(leaf))


def _own_size(value: Any) -> Size | None:
    if isinstance(value, torch.Tensor):
        return Size(value.numel() * value.element_size(), () if value.is_nested else tuple(value.shape))
    if hasattr(type(value), "nbytes") and hasattr(value, "shape"):
        return Size(int(value.nbytes), tuple(value.shape))
    if hasattr(type(value), "getbands"):  # a PIL image
        return Size(value.width * value.height * len(value.getbands()), (value.height, value.width))
    if isinstance(value, str):
        return Size(len(value) * _CHARACTER_BYTES, (len(value),))
    if isinstance(value, list) and value and isinstance(value[0], (int, float)):
        return Size(len(value) * _NUMBER_BYTES, (len(value),))
    return None


def tensors_in(value: Any, depth: int = 5) -> Iterator[Any]:
    return leaves(value, torch.is_tensor, depth, _MOST_TENSORS)


def tensor_shapes(batch: Any) -> list[tuple[int, ...]]:
    return [tuple(tensor.shape) for tensor in tensors_in(batch) if not tensor.is_nested]
