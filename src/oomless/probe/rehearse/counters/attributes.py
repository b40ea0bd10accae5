"""Looks attributes up as Python does, without running any of the job's code."""

from __future__ import annotations

import collections
import functools
import types
from typing import Any, NamedTuple

import torch

from ...compat import modules
from .terms import UNKNOWN, Marker

MISSING: Any = Marker("MISSING")
_TUPLE_FIELD = type(vars(collections.namedtuple("Single", "only"))["only"])
_BUILT_IN_DATA = (types.MemberDescriptorType, types.GetSetDescriptorType, _TUPLE_FIELD)
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType, classmethod, staticmethod)


class Computed(NamedTuple):
    """An attribute that a Python function gives, when it is called with the object and these arguments."""

    function: Any
    arguments: tuple[str, ...] = ()


@functools.lru_cache(maxsize=1 << 14)
def class_attribute(kind: type, name: str) -> Any:
    """A method or a descriptor. Other class attributes can change, so only their class is given."""
    owner = next((each for each in kind.__mro__ if name in vars(each)), None)
    if owner is None:
        return MISSING
    found = vars(owner)[name]
    return (
        found if hasattr(type(found), "__get__") or isinstance(found, types.BuiltinFunctionType) else _Inherited(owner)
    )


class _Inherited(NamedTuple):
    owner: type


def is_cython_function(value: Any) -> bool:
    return type(value).__name__ == "cython_function_or_method"


def _own(holder: Any) -> Any:
    try:
        return object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}


def look_up(holder: Any, name: str) -> Any:
    """The attribute, a `Computed`, MISSING, or UNKNOWN where only running it would tell."""
    if issubclass(type(holder), type):
        found = class_attribute(holder, name)
        if type(found) is _Inherited:
            return vars(found.owner)[name]
        return found.__get__(None, holder) if isinstance(found, _METHODS) else UNKNOWN
    kind = type(holder)
    found = class_attribute(kind, name)  # type: ignore[arg-type]
    if type(found) is property:
        return Computed(found.fget)
    if type(found) in _BUILT_IN_DATA:
        return getattr(holder, name, MISSING)
    own = _own(holder)
    if name in own:
        return own[name]
    if type(found) is _Inherited:
        return vars(found.owner)[name]
    if found is not MISSING:
        is_method = isinstance(found, _METHODS) or is_cython_function(found)
        return found.__get__(holder, kind) if is_method else UNKNOWN
    return _fallback(holder, name)


def _fallback(holder: Any, name: str) -> Any:
    kind: Any = type(holder)
    if issubclass(kind, torch.nn.Module) and "_modules" in _own(holder):
        for members in (modules.children_of(holder), modules.parameters_of(holder), modules.buffers_of(holder)):
            if name in members:
                return members[name]
    getter = class_attribute(kind, "__getattr__")
    if getter is not MISSING and issubclass(kind, dict) and dict.__contains__(holder, name):
        return dict.__getitem__(holder, name)
    if isinstance(getter, types.FunctionType):
        return Computed(getter, (name,))
    return MISSING if getter is MISSING else UNKNOWN


def stored_attribute(holder: Any, name: str) -> Any:
    found = look_up(holder, name)
    return MISSING if found is UNKNOWN or type(found) is Computed else found


def set_attribute(holder: Any, name: str, value: Any) -> None:
    if isinstance(holder, type):
        type.__setattr__(holder, name, value)
    elif isinstance(holder, dict) and name in holder and name not in _own(holder):
        dict.__setitem__(holder, name, value)
    else:
        object.__setattr__(holder, name, value)
