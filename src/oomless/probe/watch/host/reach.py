"""Walks what can be reached from a dataset or a variable, by name, without running any of the job's code."""

from __future__ import annotations

import collections
import contextlib
import dis
import itertools
import re
import time
import types
from typing import Any, Iterable, Iterator, NamedTuple

import torch
from torch.utils.data import Dataset

from ... import sites
from ...events.base import Frame
from ...shared.replace import is_open, parts_of

CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)
_LARGE = 100  # items; such a container is sampled, never entered
_MOST_VISITS = 10_000
_SCALARS = (type(None), bool, int, float)
_SINGLE_QUOTED = re.compile(r"\['([^'\"]*)'\]")


class Node(NamedTuple):
    path: str
    value: Any
    attribute: tuple[type, str] | None  # the last on the path that belongs to a dataset, or else the first

    @property
    def name(self) -> str:
        return _SINGLE_QUOTED.sub(r'["\1"]', self.path)


def length(value: Any) -> int | None:
    """Of a built-in container, whatever its subclass says."""
    return next((base.__len__(value) for base in CONTAINERS if issubclass(type(value), base)), None)


def is_entered(value: Any) -> bool:
    kind: Any = type(value)
    if (length(value) or 0) >= _LARGE:
        return False
    return is_open(kind) or issubclass(kind, (torch.nn.Module, torch.optim.Optimizer))


def walk(roots: Iterable[tuple[str, Any]], seconds: float) -> list[Node]:
    """Each object once, by its shortest path. The nearest come first, until that much CPU time is spent."""
    deadline = time.thread_time() + seconds
    found: dict[int, Node] = {}
    queue = collections.deque(Node(path, value, None) for path, value in roots)
    while queue and len(found) < _MOST_VISITS:
        node = queue.popleft()
        if type(node.value) in _SCALARS or id(node.value) in found:
            continue
        found[id(node.value)] = node
        if time.thread_time() < deadline and is_entered(node.value):
            with contextlib.suppress(RuntimeError):  # another thread changed it
                queue.extend(_children(node))
    return list(found.values())


def _children(node: Node) -> Iterator[Node]:
    kind = type(node.value)
    is_dataset = issubclass(kind, Dataset) or "__getitem__" in vars(kind)
    for step, part, _ in itertools.islice(parts_of(node.value), _MOST_VISITS):
        if step.startswith("._oomless"):
            continue
        names = step.startswith(".") and (is_dataset or node.attribute is None)
        yield Node(node.path + step, part, (kind, step[1:]) if names else node.attribute)
    if is_dataset:
        yield from _read_by_methods(node.path, kind)


def _functions(kind: type) -> Iterator[types.FunctionType]:
    members = (member for base in kind.__mro__ for member in list(vars(base).values()))
    functions = (each for each in members if type(each) is types.FunctionType)
    return (function for function in functions if "/torch/" not in function.__code__.co_filename)


def _read_by_methods(path: str, kind: type) -> Iterator[Node]:
    """A dataset may keep its index or its cache in its class, or in a global."""
    for function in _functions(kind):
        if sites.is_user(function.__code__.co_filename):
            for name in function.__code__.co_names:
                for where, value in ((name, function.__globals__.get(name)), (f"{path}.{name}", vars(kind).get(name))):
                    if issubclass(type(value), CONTAINERS) or hasattr(type(value), "cache_info"):
                        yield Node(where, value, None)
    for name, member in list(vars(kind).items()):
        if hasattr(type(member), "cache_info"):
            yield Node(f"{path}.{name}", member, None)


def site_of(node: Node) -> Frame | None:
    """The line that sets the node's attribute, if that is in the user's code."""
    if node.attribute is None:
        return None
    kind, name = node.attribute
    for function in sorted(_functions(kind), key=lambda function: function.__name__ != "__init__"):
        code = function.__code__
        if name in code.co_names and sites.is_user(code.co_filename):
            starts = [(offset, line) for offset, line in dis.findlinestarts(code) if line]
            for instruction in dis.get_instructions(code):
                if instruction.opname == "STORE_ATTR" and instruction.argval == name:
                    line = max(start for start in starts if start[0] <= instruction.offset)[1]
                    return sites.locate(code.co_filename, line, code.co_name)
    return None
