"""Finds side effects of a block, which running it a second time would repeat.

Buffers and random state are not among them: a block is recomputed on copies of those.
"""

from __future__ import annotations

import dis
import functools
import logging
import os
import random
import sys
import types
from typing import Any, Iterable

import torch
from torch import nn

from ..compat.modules import buffers_of, has_global_forward_hooks, hooks_of, parameters_of
from ..compat.tensors import version
from ..inspect.sites import is_probe, is_user
from .saving import is_ordinary

LARGEST_COPIED_BUFFER = 1 << 18  # elements
_OF_TORCH = frozenset(vars(nn.Module()))
_ATOMS = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device)
_INERT = (nn.Module, types.ModuleType, types.FunctionType, types.MethodType, logging.Logger)
_DEPTH, _WIDTH = 3, 128
_ARGUMENTS = (None, "an argument")
_TALKING_MODULES = ("queue", "threading", "multiprocessing", "socket")
_TALKING_CALLS = ("put", "put_nowait", "get", "get_nowait", "wait", "wait_for", "notify", "set", "send", "recv")
_STANDARD = os.path.dirname(os.__file__) + os.sep
_TALKS = "it talks to other replicas or threads"


def known_effect(modules: Iterable[Any]) -> str | None:
    """Name a side effect that shows without running the modules."""
    if has_global_forward_hooks():
        return "the script has hooks on all modules, which would run twice"
    for module in modules:
        hooks = hooks_of(module)
        if any("SpectralNorm" in type(each).__name__ for each in (module, *hooks)):
            return "spectral norm takes a step of its power iteration in each call"
        if hooks:
            return f"its {type(module).__name__} has hooks, which would run twice"
        if isinstance(module, nn.SyncBatchNorm) and module.training:
            return "its SyncBatchNorm talks to other replicas"
        if isinstance(module, torch.jit.ScriptModule):
            return "it is TorchScript, which may run other kernels the second time"
    return None


class ModuleState:
    """All that the modules and their arguments hold, to be compared later."""

    def __init__(self, modules: list[Any], arguments: Any) -> None:
        self._modules, self._arguments = modules, arguments
        self._before = self._marks()

    def _marks(self) -> dict[Any, Any]:
        marks: dict[Any, Any] = {_ARGUMENTS: _mark(self._arguments, _DEPTH + 2)}
        for module in self._modules:
            large = {name: each for name, each in buffers_of(module).items() if not is_copied(each)}
            for name, value in (*vars(module).items(), *parameters_of(module).items(), *large.items()):
                if name not in _OF_TORCH:
                    marks[id(module), f"{type(module).__name__}.{name}"] = _mark(value, _DEPTH)
        return marks

    def changed(self) -> str | None:
        """The name of something that has changed."""
        after = self._marks()
        if after == self._before:
            return None
        return next(key[1] for key in (*after, *self._before) if after.get(key, ()) != self._before.get(key, ()))

    def effect(self) -> str | None:
        changed = self.changed()
        return changed and f"it changes {changed}"

    def hold_only(self, objects: list[Any]) -> None:
        """From now on, follow these in place of the arguments."""
        self._arguments = objects
        self._before[_ARGUMENTS] = _mark(objects, _DEPTH + 2)


class _Identity:
    """Compares by identity. Keeps its object alive, as another could otherwise take its id."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def is_copied(buffer: Any) -> bool:
    return buffer is not None and buffer.numel() <= LARGEST_COPIED_BUFFER


def _mark(value: Any, depth: int) -> Any:
    """Something that compares equal for as long as the value is unchanged."""
    if isinstance(value, _ATOMS):
        return value
    if isinstance(value, torch.Tensor):
        address = value.data_ptr() if is_ordinary(value) or type(value) is nn.Parameter else 0
        return _Identity(value), version(value), address
    if isinstance(value, (list, tuple, set, dict)):
        parts = value.values() if isinstance(value, dict) else value
        return len(value), [_mark(part, depth - 1) for part in parts] if depth and len(value) <= _WIDTH else None
    if isinstance(value, torch.Generator):
        return value.get_state().tolist()
    if isinstance(value, random.Random):
        return value.getstate()
    if type(value).__module__.startswith("numpy"):
        return _numpy_mark(value)
    if isinstance(value, _INERT) or not depth or not hasattr(value, "__dict__"):
        return id(value)
    return id(value), _mark(dict(vars(value)), depth)


def _numpy_mark(value: Any) -> Any:
    generator = getattr(value, "bit_generator", None) or getattr(value, "_bit_generator", None)
    if generator is not None:
        return _mark(generator.state, _DEPTH)
    is_small = hasattr(value, "tobytes") and not isinstance(value, type) and value.nbytes <= 1 << 16
    return value.tobytes() if is_small else id(value)


class SideEffectTracer:
    """Follows every call that a block makes, for effects that its state does not show. It is slow, so done once."""

    def __init__(self, modules: list[Any]) -> None:
        self.effect: str | None = None
        self._weights = {each.data_ptr() for module in modules for each in parameters_of(module).values() if _has(each)}
        self._globals: dict[str, tuple[Any, Any]] = {}
        self._outer = sys.getprofile()

    def __enter__(self) -> SideEffectTracer:
        if self._outer is None or callable(self._outer):  # one written in C could not be put back
            sys.setprofile(self)
        else:
            self.effect = "a profiler is running, so its calls cannot be followed"
        return self

    def __exit__(self, *_: object) -> None:
        if sys.getprofile() is self:
            sys.setprofile(self._outer)
        for name, (value, before) in self._globals.items():
            if _mark(value, _DEPTH) != before:
                self.effect = self.effect or f"it changes `{name}`"

    def __call__(self, frame: types.FrameType, event: str, callee: Any) -> None:
        if self.effect is None and event == "call":
            self.effect = self._entering(frame)
        elif self.effect is None and event == "c_call" and _is_the_jobs(frame):
            self.effect = self._calling(callee)

    def _calling(self, builtin: Any) -> str | None:
        owner, name = getattr(builtin, "__self__", None), builtin.__name__
        if builtin is print:
            return "it prints"
        in_place = name.endswith("_") and not name.endswith("__") and isinstance(owner, torch.Tensor)
        if in_place and _has(owner) and owner.data_ptr() in self._weights:  # type: ignore[union-attr]
            return "it changes a parameter in place"
        return _TALKS if type(owner).__name__ == "SimpleQueue" else None

    def _entering(self, frame: types.FrameType) -> str | None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] in _TALKING_MODULES:
            return _TALKS if code.co_name in _TALKING_CALLS and _is_the_jobs(frame.f_back) else None
        if module.startswith("torch.distributed.") and _is_collective(code.co_name):
            return _TALKS
        if not is_user(code.co_filename):
            return None
        read, assigned = _globals_of(code)
        for name in read:
            value = frame.f_globals.get(name)
            if name not in self._globals:
                self._globals[name] = value, _mark(value, _DEPTH)
        return f"it assigns `{assigned}`" if assigned else None


def _has(tensor: Any) -> bool:
    """Whether it has an address of its own."""
    return type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout == torch.strided and tensor.numel() > 0


def _is_the_jobs(frame: types.FrameType | None) -> bool:
    file = frame.f_code.co_filename if frame else _STANDARD
    return not is_probe(file) and ("-packages/" in file or not file.startswith(_STANDARD))


def _is_collective(name: str) -> bool:
    return name.startswith(("all_", "reduce", "broadcast", "gather", "scatter", "barrier", "send", "recv", "isend"))


@functools.lru_cache(maxsize=None)
def _globals_of(code: types.CodeType) -> tuple[set[str], str | None]:
    """The globals that it reads, and a global or nonlocal that it assigns."""
    steps = [(step.opname, step.argval) for step in dis.get_instructions(code)]
    assigned = (n for op, n in steps if op == "STORE_GLOBAL" or (op == "STORE_DEREF" and n in code.co_freevars))
    return {name for op, name in steps if op == "LOAD_GLOBAL"}, next(assigned, None)
