"""Finds CUDA tensors by name, from the variables of running functions. None of the job's code runs."""

from __future__ import annotations

import argparse
import collections
import itertools
import re
from types import FrameType
from typing import Any, Iterable, Iterator

import torch

from ...compat.modules import children_of, tensors_of
from ...compat.variables import local_variables
from ...inspect import sites
from ...inspect.objects import Reached, is_open, parts_of, walk
from .. import libraries

_MOST_VISITS = 150_000
_GLANCE = 40  # items, in which a long container must show a tensor to be searched further
_PLAIN = (str, bool, int, float, type(None))
_INTERNAL = re.compile(r"\._(?:modules|parameters|buffers)\['([^']*)'\]")


class TensorFinder:
    """Names each tensor once, by its shortest path. What one search has found, the next passes over."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self.modules: list[tuple[str, Any]] = []
        self.settings: list[Any] = []  # parsed arguments, their parsers, and the objects that integrations know

    def has_reached(self, value: Any) -> bool:
        return id(value) in self._seen

    def tensors(self, roots: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        most = min(len(self._seen) + _MOST_VISITS, _MOST_VISITS * 3 // 2)  # some are left for later searches
        for path, value, _ in walk(itertools.starmap(Reached, roots), _children, most, self._seen):
            if issubclass(type(value), torch.Tensor):
                yield _INTERNAL.sub(r".\1", path), value
                continue
            if issubclass(type(value), torch.nn.Module):
                self.modules.append((_INTERNAL.sub(r".\1", path), value))
            if issubclass(type(value), (argparse.Namespace, argparse.ArgumentParser)) or libraries.is_known(value):
                self.settings.append(value)


def full_names(found: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Name each module from the largest that it is a part of. One that has no name of the user's goes by its class."""
    counts: dict[int, int] = {}

    def count(module: Any) -> int:
        if id(module) not in counts:
            counts[id(module)] = 0  # a module may hold its parent
            children = [child for child in children_of(module).values() if child is not None]
            counts[id(module)] = len(tensors_of(module)) + sum(map(count, children))
        return counts[id(module)]

    named: dict[int, tuple[str, Any]] = {}
    whole = [each for each in found if "_modules" in vars(each[1])]  # one may be in the middle of its __init__
    for path, root in sorted(whole, key=lambda each: -count(each[1])):
        waiting = collections.deque([(path if path not in ("", "self") else type(root).__name__, root)])
        while waiting:
            name, module = waiting.popleft()
            if module is not None and id(module) not in named:
                named[id(module)] = name, module
                waiting += [(f"{name}.{key}", child) for key, child in children_of(module).items()]
    return list(named.values())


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
