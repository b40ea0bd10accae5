"""Sends signals for backward passes, optimizer steps, model switches and checkpoints.

Module calls are left alone: hooks on them cost time in every step, and change what torch.compile does.
"""

from __future__ import annotations

import os
import threading
from types import ModuleType
from typing import Any, Callable

import torch

from ..guard import guarded
from ..imports import when_imported
from ..patch import around
from ..settings import Settings
from . import signals

_Call = Callable[..., Any]
_inside = threading.local()
_stepping_classes: set[type] = set()


def install(settings: Settings) -> None:
    around(torch.autograd, "backward", _backward)
    around(torch.autograd, "grad", _grad)
    around(torch.optim.Optimizer, "__init__", _build_optimizer)
    around(torch.nn.Module, "train", _outermost_then(signals.mode_set))
    around(torch.nn.Module, "_apply", _outermost_then(signals.model_moved))
    around(torch, "load", _load)
    around(torch, "save", _save)
    when_imported("safetensors.torch", _watch_safetensors)
    when_imported("torch.distributed.checkpoint", lambda module: around(module, "save", _save))


class _Nesting:
    """Tells the outermost of nested calls in a thread."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> bool:
        self._outermost = not getattr(_inside, self._name, False)
        setattr(_inside, self._name, True)
        return self._outermost

    def __exit__(self, *_: object) -> None:
        setattr(_inside, self._name, not self._outermost)


def _backward(original: _Call, *args: Any, **kwargs: Any) -> Any:
    # Reentrant checkpointing calls backward again from within, on one of autograd's threads.
    nested = getattr(torch._C, "_current_graph_task_id", lambda: -1)() != -1
    with _Nesting("backward") as outermost:
        if nested or not outermost:
            return original(*args, **kwargs)
        signals.backward_starting.send()
        result = original(*args, **kwargs)
        signals.backward_done.send()
        return result


def _grad(original: _Call, *args: Any, **kwargs: Any) -> Any:
    signals.gradients_wanted.send()
    return original(*args, **kwargs)


def _build_optimizer(original: _Call, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    original(optimizer, *args, **kwargs)
    _watch_steps(type(optimizer))
    signals.optimizer_built.send(optimizer)


@guarded
def _watch_steps(kind: type) -> None:
    if kind not in _stepping_classes:
        _stepping_classes.add(kind)
        around(kind, "step", _step)


def _step(original: _Call, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    with _Nesting("step") as outermost:
        if not outermost:
            return original(optimizer, *args, **kwargs)
        signals.step_starting.send(optimizer)
        result = original(optimizer, *args, **kwargs)
        signals.step_done.send(optimizer)
        return result


def _outermost_then(signal: signals.Signal) -> _Call:
    name = f"module {id(signal)}"

    def call(original: _Call, module: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(_inside, name, False):
            return original(module, *args, **kwargs)
        with _Nesting(name):
            result = original(module, *args, **kwargs)
        signal.send(module)
        return result

    return call


def _load(original: _Call, *args: Any, **kwargs: Any) -> Any:
    if torch.utils.data.get_worker_info() is not None:
        return original(*args, **kwargs)
    signals.checkpoint_loading.send()
    loaded = None
    try:
        loaded = original(*args, **kwargs)
        return loaded
    finally:
        signals.checkpoint_loaded.send(loaded)


def _save(original: _Call, *args: Any, **kwargs: Any) -> Any:
    content = args[0] if args else kwargs.get("obj", kwargs.get("state_dict"))
    if not isinstance(content, (dict, torch.nn.Module)) or torch.utils.data.get_worker_info() is not None:
        return original(*args, **kwargs)
    target = args[1] if len(args) > 1 else kwargs.get("f", kwargs.get("filename"))
    signals.checkpoint_saving.send()
    try:
        return original(*args, **kwargs)
    finally:
        signals.checkpoint_saved.send(os.fsdecode(target) if isinstance(target, (str, os.PathLike)) else None)


def _watch_safetensors(module: ModuleType) -> None:
    around(module, "load_file", _load)
    around(module, "save_file", _save)
