"""Turns a line of `events.jsonl` into an event, checking each field against the schema."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import json
import math
import pkgutil
import types
import typing
from typing import Any

from ..probe import events
from ..probe.events.base import Event

_LARGEST_NUMBER = 1 << 70


def decode(line: bytes) -> Event | None:
    """Return the line's event. None if a kill or a full disk tore it, or it holds none known to this release."""
    try:
        fields = json.loads(line)
        event = _convert(_event_classes()[fields["event"]], fields)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return typing.cast(Event, event)


@functools.cache
def _event_classes() -> dict[str, type]:
    modules = [
        importlib.import_module(f"{events.__name__}.{each.name}") for each in pkgutil.iter_modules(events.__path__)
    ]
    members = [member for module in modules for member in vars(module).values()]
    return {member.__name__: member for member in members if type(member) is type and issubclass(member, Event)}


@functools.cache
def _fields(kind: type) -> list[tuple[str, Any, bool]]:
    hints = typing.get_type_hints(kind)
    return [(field.name, hints[field.name], field.init) for field in dataclasses.fields(kind)]


def _convert(kind: Any, value: Any) -> Any:
    if kind in (int, float):
        if type(value) in (int, kind) and abs(value) < _LARGEST_NUMBER and math.isfinite(value):
            return value
    elif kind is Any or type(value) is kind:
        return value
    elif dataclasses.is_dataclass(kind):
        if isinstance(value, dict):
            return _build(typing.cast(type, kind), value)
    else:
        return _convert_generic(typing.get_origin(kind), typing.get_args(kind), value)
    raise TypeError(kind)


def _convert_generic(origin: Any, arguments: tuple[Any, ...], value: Any) -> Any:
    if origin is list and isinstance(value, list):
        return [_convert(arguments[0], item) for item in value]
    if origin is tuple and isinstance(value, list):
        return tuple(_convert(kind, item) for kind, item in zip(arguments, value, strict=True))
    if origin is dict and isinstance(value, dict):
        return {arguments[0](key): _convert(arguments[1], item) for key, item in value.items()}
    if origin is typing.Literal and value in arguments:
        return value
    if origin in (types.UnionType, typing.Union):
        for option in arguments:
            try:
                return _convert(option, value)
            except TypeError:
                continue
    raise TypeError(origin)


def _build(kind: type, given: dict[str, Any]) -> Any:
    present = [(name, _convert(hint, given[name]), init) for name, hint, init in _fields(kind) if name in given]
    built = kind(**{name: value for name, value, init in present if init})
    for name, value, init in present:
        if not init:
            setattr(built, name, value)
    return built
