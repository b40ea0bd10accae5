"""How large a sample or a batch is, whatever it is made of."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, Iterator, NamedTuple

import torch

from .loaders import tensors_in

_MOST_ITEMS = 512
_NUMBER_BYTES = 8
_CHARACTER_BYTES = 2  # text is tokenised later, at about four characters an id


class Size(NamedTuple):
    bytes: int
    shape: tuple[int, ...]  # of its largest part, which decides how others are padded


def size_of(value: Any) -> Size:
    found = list(parts(value))
    return Size(sum(part.bytes for part in found), max(found, default=Size(0, ())).shape)


def parts(value: Any, depth: int = 6) -> Iterator[Size]:
    if isinstance(value, torch.Tensor):
        yield Size(value.numel() * value.element_size(), () if value.is_nested else tuple(value.shape))
    elif hasattr(type(value), "nbytes") and hasattr(value, "shape"):
        yield Size(int(value.nbytes), tuple(value.shape))
    elif hasattr(type(value), "getbands"):  # a PIL image
        yield Size(value.width * value.height * len(value.getbands()), (value.height, value.width))
    elif isinstance(value, str):
        yield Size(len(value) * _CHARACTER_BYTES, (len(value),))
    elif isinstance(value, list) and value and isinstance(value[0], (int, float)):
        yield Size(len(value) * _NUMBER_BYTES, (len(value),))
    elif depth and not isinstance(value, (int, float, bytes, type)):
        if isinstance(value, Mapping):
            items: Any = value.values()
        else:
            items = value if isinstance(value, (list, tuple)) else getattr(value, "__dict__", {}).values()
        for item in itertools.islice(items, _MOST_ITEMS):
            yield from parts(item, depth - 1)


def tensor_shapes(batch: Any) -> list[tuple[int, ...]]:
    return [tuple(tensor.shape) for tensor in tensors_in(batch) if not tensor.is_nested]
