"""What integrations can tell of their libraries' objects. Each table is by "package:Class", and covers subclasses."""

from __future__ import annotations

import functools
from typing import Any, Callable, Iterable, Iterator, Mapping, TypeVar

from ..events.host import LeakOwner
from ..inspect.sizes import tensors_in

Answer = TypeVar("Answer")

memory: dict[str, Callable[[Any], Mapping[str, Any]]] = {}  # by category, anything that holds tensors
traits: dict[str, Callable[[Any], Mapping[str, Any]]] = {}  # whether each holds
options: dict[str, Callable[[Any], Mapping[str, tuple[str, Any]]]] = {}  # by role, its name and value
host_holders: list[Callable[[], LeakOwner | None]] = []


@functools.lru_cache(maxsize=4096)
def _names(kind: type) -> list[str]:
    return [f"{str(base.__module__).partition('.')[0]}:{base.__name__}" for base in kind.__mro__]


def is_known(value: Any) -> bool:
    kind: type = type(value)
    return any(name in memory or name in traits or name in options for name in _names(kind))


def ask(
    table: Mapping[str, Callable[[Any], Mapping[str, Answer]]], values: Iterable[Any]
) -> Iterator[tuple[str, Answer]]:
    for value in values:
        kind: type = type(value)
        for name in _names(kind):
            if name in table:
                yield from table[name](value).items()


def tensors_of(values: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Each tensor that the objects are known to hold, after its category."""
    return ((category, tensor) for category, held in ask(memory, values) for tensor in tensors_in(held))
