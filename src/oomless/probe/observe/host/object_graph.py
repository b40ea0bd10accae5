"""Walks what can be reached from a dataset or a variable, by name, without running any of the job's code."""

from __future__ import annotations

import collections
import itertools
import re
import time
import types
from typing import Any, Iterable, Iterator

import torch
from torch.utils.data import Dataset

from ...events.base import Frame
from ...inspect import sites
from ...inspect.objects import Reached, is_open, parts_of, walk
from ...inspect.source import source_of

CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)
_LARGE = 100  # items; such a container is sampled, never entered
_MOST_VISITS = 10_000
_MEMBER = re.compile(r"\._(?:modules|parameters|buffers)\['([^']*)'\]")  # of a module
_SINGLE_QUOTED = re.compile(r"\['([^'\"]*)'\]")


def name_of(reached: Reached) -> str:
    """Its path, as the user would write it."""
    return _SINGLE_QUOTED.sub(r'["\1"]', _MEMBER.sub(r".\1", reached.path))


def length(value: Any) -> int | None:
    """The length of a built-in container, whatever its subclass says."""
    return next((base.__len__(value) for base in CONTAINERS if issubclass(type(value), base)), None)


def is_entered(value: Any) -> bool:
    kind: Any = type(value)
    if (length(value) or 0) >= _LARGE:
        return False
    return is_open(kind) or issubclass(kind, (torch.nn.Module, torch.optim.Optimizer))


def reachable(roots: Iterable[tuple[str, Any]], seconds: float) -> list[Reached]:
    """List each object once. The nearest come first, until that much CPU time is spent.

    Each one's note is a class and an attribute: the last on its path that belongs to a dataset, or else the first.
    """
    deadline = time.thread_time() + seconds

    def children(node: Reached) -> Iterable[Reached]:
        return _children(node) if time.thread_time() < deadline and is_entered(node.value) else ()

    return list(walk(itertools.starmap(Reached, roots), children, _MOST_VISITS))


def _children(node: Reached) -> Iterator[Reached]:
    kind = type(node.value)
    is_dataset = issubclass(kind, Dataset) or "__getitem__" in vars(kind)
    for step, part, _ in parts_of(node.value):
        if step.startswith("._oomless"):
            continue
        names = step.startswith(".") and (is_dataset or node.note is None)
        yield Reached(node.path + step, part, (kind, step[1:]) if names else node.note)
    if is_dataset:
        yield from _read_by_methods(node.path, kind)


def _functions(kind: type) -> Iterator[types.FunctionType]:
    members = (member for base in kind.__mro__ for member in list(vars(base).values()))
    functions = (each for each in members if type(each) is types.FunctionType)
    return (function for function in functions if "/torch/" not in function.__code__.co_filename)


def _read_by_methods(path: str, kind: type) -> Iterator[Reached]:
    """Yield the globals and class attributes that a dataset's methods read.

    A dataset may keep its index or its cache in its class, or in a global.
    """
    for function in _functions(kind):
        if sites.is_user(function.__code__.co_filename):
            for name in function.__code__.co_names:
                for where, value in ((name, function.__globals__.get(name)), (f"{path}.{name}", vars(kind).get(name))):
                    if issubclass(type(value), CONTAINERS) or hasattr(type(value), "cache_info"):
                        yield Reached(where, value, None)
    for name, member in list(vars(kind).items()):
        if hasattr(type(member), "cache_info"):
            yield Reached(f"{path}.{name}", member, None)


def site_of(node: Reached) -> Frame | None:
    """The line that sets the node's attribute, if that is in the user's code."""
    if node.note is None:
        return None
    kind, name = node.note
    for function in sorted(_functions(kind), key=lambda function: function.__name__ != "__init__"):
        code = function.__code__
        source = source_of(code.co_filename) if name in code.co_names and sites.is_user(code.co_filename) else None
        line = source and source.line_setting(name, code.co_firstlineno)
        if line:
            return sites.locate(code.co_filename, line, code.co_name)
    return None
