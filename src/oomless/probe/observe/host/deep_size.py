"""Estimates the size of a large container from a few of its items. Reading them all would touch every page."""

from __future__ import annotations

import contextlib
import gc
import itertools
import sys
import types
from typing import Any, Iterable

import torch

from ...compat.tensors import no_torch_function
from .object_graph import CONTAINERS, length

_NESTED_ITEMS = 6
_DEPTH = 9
_VISITS_PER_ITEM = 150
_POPULAR = 50  # references; such an object is one for the whole container, as a class name is
_PAGE = 4096
_HEADER, _ARRAY_HEADER, _TENSOR_HEADER = 64, 112, 320
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType, types.FrameType)
_OURS = str(__package__).partition(".")[0]
_OWN_REFERENCES = max(map(sys.getrefcount, [object()]))


class DeepSize:
    """In bytes. A reference count is written whenever its object is read, but the data behind an object is not."""

    def __init__(self, value: Any, items: int, elsewhere: Iterable[int] = ()) -> None:
        """Samples `items` of the value's items. The objects whose ids are `elsewhere` are counted apart."""
        self.objects = self.own_objects = self.buffers = self.tensors = self.cuda_tensors = 0.0
        self.has_graph = False
        self._elsewhere, self._seen = elsewhere, {id(value)}
        self._visits_left = items * _VISITS_PER_ITEM
        with contextlib.suppress(RuntimeError, IndexError):  # another thread changed it
            self._add(value, 1.0, 1.0, items, _DEPTH)

    @property
    def total(self) -> float:
        return self.objects + self.buffers + self.tensors

    def _add(self, value: Any, copies: float, share: float, items: int, depth: int) -> None:
        """The value stands for `copies` like it, and `share` of it belongs to this container."""
        self._visits_left -= 1
        header, parts, scale = self._take_apart(value, copies, items)
        self.objects += header * copies
        self.own_objects += header * copies * share
        if not depth or self._visits_left < 0:
            return
        items = items if scale == 1 and len(parts) <= _NESTED_ITEMS else _NESTED_ITEMS
        for part, count in zip(parts, list(map(sys.getrefcount, parts))):
            if id(part) not in self._seen and id(part) not in self._elsewhere and not _is_skipped(type(part)):
                self._seen.add(id(part))
                referrers = max(count - _OWN_REFERENCES, 1)
                alike, own = (1.0, 1.0) if referrers > _POPULAR else (copies * scale, share / referrers)
                self._add(part, alike, own, items, depth - 1)

    def _take_apart(self, value: Any, copies: float, items: int) -> tuple[int, list[Any], float]:
        """The size of the object itself, some of its parts, and how many parts each of those stands for."""
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            with no_torch_function():  # a subclass may take a question for a use, and allocate
                self._add_tensor(value, copies)
            return _TENSOR_HEADER, [], 1
        if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
            self.buffers += value.nbytes * copies
            stride = value.size // items + 1
            return _ARRAY_HEADER, list(value.flat[::stride]) if value.dtype == object else [], stride
        size = _plain_size(value)
        count = length(value)
        if count is None and size < _PAGE:
            return size, gc.get_referents(value), 1
        self.buffers += max(size - _HEADER, 0) * copies
        return _HEADER, _some_items(value, count, items) if count else [], count / min(count, items) if count else 1

    def _add_tensor(self, tensor: Any, copies: float) -> None:
        self.has_graph = self.has_graph or tensor.grad_fn is not None
        if tensor.is_cuda:
            self.cuda_tensors += copies
        elif not tensor.is_meta:
            self.tensors += tensor.numel() * tensor.element_size() * copies


def _is_skipped(kind: type) -> bool:
    return issubclass(kind, _CODE) or str(kind.__module__).startswith(_OURS)


def _plain_size(value: Any) -> int:
    """Without any `__sizeof__` of the job's, and rounded up as Python's allocator does."""
    base = next((base for base in (*CONTAINERS, str, bytes, bytearray, int) if issubclass(type(value), base)), object)
    size = base.__sizeof__(value) + 16 * gc.is_tracked(value)
    return (size + 15) // 16 * 16


def _some_items(container: Any, count: int, items: int) -> list[Any]:
    kind, taken = type(container), min(count, items)
    if issubclass(kind, dict):
        return [part for pair in itertools.islice(dict.items(container), taken) for part in pair]
    base: Any = next(base for base in CONTAINERS if issubclass(kind, base))
    if base in (list, tuple):
        return [base.__getitem__(container, index * count // taken) for index in range(taken)]
    return list(itertools.islice(base.__iter__(container), taken))
