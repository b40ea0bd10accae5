"""Walks the job's objects. It needs no torch."""

from __future__ import annotations

import argparse
import collections
import contextlib
import copy
import functools
import itertools
import os
import sys
import types
from collections.abc import Mapping
from typing import Any, Callable, Iterable, Iterator, NamedTuple

_SCALARS = (type(None), bool, int, float)
_STANDARD = os.path.dirname(os.__file__) + os.sep
_CLOSED = ("torch", "numpy", "pandas", "scipy", "pyarrow", "h5py", "oomless")  # they insist on real lists
_OPEN = (types.SimpleNamespace, argparse.Namespace, functools.partial, collections.UserDict, collections.UserList)
_SHARED = str(__package__).rpartition(".")[0] + ".shared"


class Reached(NamedTuple):
    """An object, and how to name it."""

    path: str
    value: Any
    note: Any = None  # for the walk's `children` to pass down


def walk(
    roots: Iterable[Reached],
    children: Callable[[Reached], Iterable[Reached]],
    most: int = sys.maxsize,
    seen: dict[int, Any] | None = None,
) -> Iterator[Reached]:
    """Yield up to `most` objects, each once. Breadth first, so that each gets its shortest path.

    Walks that share `seen` pass over what the earlier ones found.
    """
    seen = {} if seen is None else seen
    queue = collections.deque(roots)
    while queue and len(seen) < most:
        reached = queue.popleft()
        if type(reached.value) in _SCALARS or id(reached.value) in seen:
            continue
        seen[id(reached.value)] = reached.value
        yield reached
        with contextlib.suppress(RuntimeError):  # another thread changed it
            queue.extend(itertools.islice(children(reached), most))


def leaves(value: Any, is_leaf: Callable[[Any], bool], depth: int, most: int) -> Iterator[Any]:
    """Yield the leaves of a batch or the like, in order, from the first `most` items of each container."""
    if is_leaf(value):
        yield value
    elif depth and not isinstance(value, (str, bytes, int, float, type)):
        if isinstance(value, Mapping):
            items: Any = value.values()
        else:
            items = value if isinstance(value, (list, tuple)) else getattr(value, "__dict__", {}).values()
        for item in itertools.islice(items, most):
            yield from leaves(item, is_leaf, depth - 1, most)


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Copy nested lists, tuples and dicts, with `change` applied to all else that they hold."""
    if type(value) in (list, tuple):
        return type(value)(map_leaves(part, change) for part in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map_leaves(part, change) for part in value)
    if isinstance(value, dict):
        result = copy.copy(value)
        for key, part in value.items():
            result[key] = map_leaves(part, change)
        return result
    return change(value)


@functools.lru_cache(maxsize=1024)
def is_open(kind: type) -> bool:
    """Whether to look inside objects of this type."""
    if issubclass(kind, (list, tuple, dict, types.FunctionType, types.MethodType, *_OPEN)):
        return True
    module = str(kind.__module__)
    if module.startswith("torch.utils.data") or module in ("__main__", "__mp_main__"):
        return True
    if module.partition(".")[0] in _CLOSED or any(str(base.__module__).startswith(_SHARED) for base in kind.__mro__):
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or _STANDARD
    return "-packages/" in file or not file.startswith(_STANDARD)


def parts_of(owner: Any) -> Iterator[tuple[str, Any, Callable[[Any], None] | None]]:
    """Each part's step in a path, the part, and how to replace it. None of the owner's own code runs."""
    kind = type(owner)
    if kind is types.FunctionType:
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or ()):
            with contextlib.suppress(ValueError):  # an empty cell
                yield f".<{name}>", cell.cell_contents, functools.partial(setattr, cell, "cell_contents")
        return
    if issubclass(kind, dict):
        for key, part in dict.items(owner):
            name = f"{key!r:.40}" if type(key) in (str, int, bytes, float) else "..."  # a tensor's repr computes
            yield f"[{name}]", part, functools.partial(dict.__setitem__, owner, key)
    elif issubclass(kind, list):
        for index, part in enumerate(list.__iter__(owner)):
            yield f"[{index}]", part, functools.partial(list.__setitem__, owner, index)
    elif issubclass(kind, tuple):
        yield from ((f"[{index}]", part, None) for index, part in enumerate(tuple.__iter__(owner)))
    yield from _attributes(owner)


def _attributes(owner: Any) -> Iterator[tuple[str, Any, Callable[[Any], None] | None]]:
    with contextlib.suppress(AttributeError):
        attributes = object.__getattribute__(owner, "__dict__")
        if attributes is not owner:
            for name, part in list(attributes.items()):
                yield f".{name}", part, functools.partial(attributes.__setitem__, name)
    for name, slot, can_be_set in _slots_of(type(owner)):  # type: ignore[arg-type]
        with contextlib.suppress(AttributeError):  # an empty slot
            yield f".{name}", slot.__get__(owner), functools.partial(slot.__set__, owner) if can_be_set else None


@functools.lru_cache(maxsize=1024)
def _slots_of(kind: type) -> list[tuple[str, Any, bool]]:
    return [
        (name, slot, "__slots__" in vars(base))
        for base in kind.__mro__
        for name, slot in vars(base).items()
        if isinstance(slot, types.MemberDescriptorType) and name != "__dict__"
    ]
