"""Finds CUDA tensors by name, from the variables of running functions. None of the job's code runs."""

from __future__ import annotations

import collections
import contextlib
import itertools
import re
from types import FrameType
from typing import Any, Iterable, Iterator

import torch

from ... import sites
from ...shared.replace import is_open, parts_of
from ...variables import local_variables

_MOST_VISITS = 150_000
_GLANCE = 40  # items, in which a long container must show a tensor to be searched further
_INTERNAL = re.compile(r"\._(?:modules|parameters|buffers)\['([^']*)'\]")


class Reach:
    """Breadth first, so that each tensor gets its shortest name. What one search has found, the next passes over."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self.modules: list[tuple[str, Any]] = []

    def tensors(self, roots: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        queue = collections.deque(roots)
        while queue and len(self._seen) < _MOST_VISITS:
            path, value = queue.popleft()
            kind = type(value)
            if kind in (int, float, str, bool, type(None)) or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            if issubclass(kind, torch.Tensor):
                yield _INTERNAL.sub(r".\1", path), value
            elif _is_worth_entering(value):
                if issubclass(kind, torch.nn.Module):
                    self.modules.append((_INTERNAL.sub(r".\1", path), value))
                with contextlib.suppress(RuntimeError):  # another thread changed it
                    queue.extend((path + step, part) for step, part in itertools.islice(_parts(value), _MOST_VISITS))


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
