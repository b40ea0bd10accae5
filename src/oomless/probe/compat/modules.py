"""The inside of an `nn.Module`, read without running any of its code."""

from __future__ import annotations

import inspect
from types import CodeType
from typing import Any

import torch
from torch import nn

from .feature import Feature, have

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def parameters_of(module: Any) -> dict[str, Any]:
    """Its own, without its children's. A value may be None."""
    return module._parameters


def buffers_of(module: Any) -> dict[str, Any]:
    return module._buffers


def children_of(module: Any) -> dict[str, Any]:
    return module._modules


def tensors_of(module: Any) -> list[Any]:
    """The module's own parameters and buffers."""
    return [each for each in (*module._parameters.values(), *module._buffers.values()) if each is not None]


def attributes_with(module: Any, buffers: dict[str, Any]) -> dict[str, Any]:
    """A copy of its `__dict__` that holds these buffers."""
    return {**vars(module), "_parameters": dict(module._parameters), "_buffers": buffers}


def hooks_of(module: Any) -> list[Any]:
    return [hook for name in _HOOKS for hook in vars(module).get(name, {}).values()]


def has_global_forward_hooks() -> bool:
    return any(getattr(nn.modules.module, f"_global{name}", None) for name in _HOOKS[:2])


def is_replica(module: Any) -> bool:
    """Whether DataParallel made it."""
    return getattr(module, "_is_replica", False)


def call_code() -> CodeType:
    """The code that each call of a module runs."""
    return inspect.unwrap(nn.Module._call_impl).__code__


def _self_test() -> bool:
    module, child, weight = nn.Module(), nn.Module(), nn.Parameter(torch.empty(0))
    module.child, module.weight = child, weight
    module.register_buffer("mean", None)
    module.register_forward_hook(print)
    found = [*parameters_of(module)], [*buffers_of(module)], children_of(module), hooks_of(module)
    expected = ["weight"], ["mean"], {"child": child}, [print]
    return found == expected and bool(call_code()) and have(nn.modules.module, "_global_forward_hooks")


FEATURE = Feature("nn.Module's internals", _self_test)
