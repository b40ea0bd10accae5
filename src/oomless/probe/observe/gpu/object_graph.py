"""Finds CUDA tensors by name, from the variables of running functions. None of the job's code runs."""

from __future__ import annotations

import collections
import itertools
import re
from types import FrameType
from typing import Any, Iterable, Iterator

import torch

from ...compat.variables import local_variables
from ...inspect import sites
from ...inspect.objects import Reached, is_open, parts_of, walk

_MOST_VISITS = 150_000
_GLANCE = 40  # items, in which a long container must show a tensor to be searched further
_PLAIN = (str, bool, int, float, type(None))
_INTERNAL = re.compile(r"\._(?:modules|parameters|buffers)\['([^']*)'\]")


class TensorFinder:
    """Names each tensor once, by its shortest path. What one search has found, the next passes over."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self.modules: list[tuple[str, Any]] = []

    def tensors(self, roots: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        for path, value, _ in walk(itertools.starmap(Reached, roots), _children, _MOST_VISITS, self._seen):
            if issubclass(type(value), torch.Tensor):
                yield _INTERNAL.sub(r".\1", path), value
            elif issubclass(type(value), torch.nn.Module):
                self.modules.append((_INTERNAL.sub(r".\1", path), value))


def _children(owner: Reached) -> Iterator[Reached]:
    if not issubclass(type(owner.value), torch.Tensor) and _is_worth_entering(owner.value):
        yield from (Reached(owner.path + step, part) for step, part in _parts(owner.value) if _may_hold_any(part))


def _may_hold_any(value: Any) -> bool:
    """Each module has a dozen empty containers for hooks."""
    return bool(value) if type(value) in (dict, collections.OrderedDict, set) else type(value) not in _PLAIN


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (collections.deque, set)):
        return ((f"[{index}]", item) for index, item in enumerate(value))
    return ((step, part) for step, part, _ in parts_of(value))


def _is_worth_entering(value: Any) -> bool:
    kind: Any = type(value)
    if issubclass(kind, (list, tuple, dict, set, collections.deque)):
        return len(value) <= 20 * _GLANCE or _shows_a_tensor(value, 3)
    return issubclass(kind, (torch.nn.Module, torch.optim.Optimizer)) or is_open(kind)


def _shows_a_tensor(value: Any, depth: int) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.is_cuda or value.grad_fn)
    kind: Any = type(value)
    if not depth or not (issubclass(kind, (collections.deque, set)) or is_open(kind)):
        return False
    return any(_shows_a_tensor(part, depth - 1) for _, part in itertools.islice(_parts(value), _GLANCE))


def variables(frames: Iterable[FrameType], with_globals: bool = False) -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []
    for frame in frames:
        found += local_variables(frame).items()
        if with_globals and sites.is_user(frame.f_code.co_filename):
            found += frame.f_globals.items()
    return [(name, value) for name, value in found if not name.startswith("__")]
