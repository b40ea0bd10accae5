"""Finds what is large, or on a GPU, in all that a loader hands to its workers."""

from __future__ import annotations

import re
import time
from typing import Any

import torch

from ...events.host import DatasetPart
from ...inspect.objects import Reached
from .deep_size import DeepSize
from .object_graph import is_entered, length, name_of, reachable, site_of

_ITEMS, _HURRIED_ITEMS = 48, 2
_SECONDS = 0.3  # for walking, and again for weighing, after which the rest is sampled in a hurry
_NOTABLE_BYTES = 1 << 20
_MOST_PARTS = 4
_INDEX = re.compile(r"\[\d+\]")
_TABLES = ("numpy", "pandas", "scipy")


def inspect_loader(loader: Any) -> tuple[list[DatasetPart], int]:
    """The notable parts, largest first, and the bytes of all Python objects."""
    nodes = reachable(((name, getattr(loader, name)) for name in ("dataset", "collate_fn", "worker_init_fn")), _SECONDS)
    named, deadline = {id(node.value) for node in nodes}, time.monotonic() + _SECONDS
    alike: dict[str, list[tuple[Reached, DeepSize]]] = {}  # the same attribute of each dataset in a list, for one
    for node in nodes:
        if _is_data(node.value):
            weight = DeepSize(node.value, _ITEMS if time.monotonic() < deadline else _HURRIED_ITEMS, named)
            alike.setdefault(_INDEX.sub("[*]", name_of(node)), []).append((node, weight))
    groups = sorted(alike.items(), key=lambda group: -sum(weight.total for _, weight in group[1]))
    large = [group for group in groups if sum(weight.total for _, weight in group[1]) >= _NOTABLE_BYTES]
    on_gpu = [group for group in groups if any(weight.cuda_tensors for _, weight in group[1])]
    parts = [_part(*group) for group in dict(large[:_MOST_PARTS] + on_gpu[:_MOST_PARTS]).items()]
    own = sum(weight.own_objects for group in alike.values() for _, weight in group)
    return parts, int(max([own, *(part.object_bytes for part in parts)]))


def _is_data(value: Any) -> bool:
    kind = type(value)
    if length(value) is not None:
        return not is_entered(value)
    return issubclass(kind, (str, bytes, bytearray, torch.Tensor)) or any(
        str(base.__module__).partition(".")[0] in _TABLES and not callable(value) for base in kind.__mro__
    )


def _part(path: str, group: list[tuple[Reached, DeepSize]]) -> DatasetPart:
    first, weights = group[0][0], [weight for _, weight in group]
    if len(group) == 1:
        path, items = name_of(first), length(first.value)
    elif path.endswith("[*]"):
        path, items = path[: -len("[*]")], len(group)
    else:
        items = sum(length(node.value) or 0 for node, _ in group) or None
    return DatasetPart(
        path,
        items,
        object_bytes=int(sum(weight.objects for weight in weights)),
        buffer_bytes=int(sum(weight.buffers for weight in weights)),
        tensor_bytes=int(sum(weight.tensors for weight in weights)),
        cuda_tensors=round(sum(weight.cuda_tensors for weight in weights)),
        site=site_of(first),
    )
