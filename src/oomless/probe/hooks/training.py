"""Sends signals for backward passes, optimizer steps, model switches and checkpoints."""

from __future__ import annotations

import os
import weakref
from typing import Any, Callable

import torch

from ..compat.autograd import backward_pass
from ..guard import guarded
from . import signals, targets
from .nesting import Nesting
from .patch import Interceptor, Method

_in_backward, _in_step = Nesting(), Nesting()
_steps: dict[type, Method] = {}
# Each is given a class of optimizers, and returns what is to intercept its `step`, if anything.
around_steps: list[Callable[[Any], Interceptor | None]] = []
wrappers: weakref.WeakSet[Any] = weakref.WeakSet()  # of optimizers, once they have stepped


def install() -> None:
    targets.BACKWARD.intercept(_backward)
    targets.GRAD.intercept(_grad)
    targets.OPTIMIZER_INIT.intercept(_build_optimizer)
    targets.MODULE_TRAIN.intercept(_outermost_then(signals.mode_set.send))
    targets.MODULE_APPLY.intercept(_outermost_then(signals.model_moved.send))
    targets.LOAD.intercept(load_checkpoint)
    targets.SAVE.intercept(save_checkpoint)
    targets.DISTRIBUTED_SAVE.intercept(save_checkpoint)


def _backward(original: Interceptor, *args: Any, **kwargs: Any) -> Any:
    # Reentrant checkpointing calls backward again from within, on one of autograd's threads.
    nested = backward_pass() != -1
    with _in_backward as outermost:
        if nested or not outermost:
            return original(*args, **kwargs)
        signals.backward_starting.send()
        result = original(*args, **kwargs)
        signals.backward_done.send()
        return result


def _grad(original: Interceptor, *args: Any, **kwargs: Any) -> Any:
    signals.gradients_wanted.send()
    return original(*args, **kwargs)


def _build_optimizer(original: Interceptor, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    original(optimizer, *args, **kwargs)
    _watch_steps(type(optimizer))
    signals.optimizer_built.send(optimizer)


@guarded
def _watch_steps(kind: type) -> None:
    if kind not in _steps:
        _steps[kind] = Method(kind, "step")
        _steps[kind].intercept(_step)
        for choose in around_steps:
            if interceptor := choose(kind):
                _steps[kind].intercept(interceptor)


def _step(original: Interceptor, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    with _in_step as outermost:
        if not outermost:
            return original(optimizer, *args, **kwargs)
        signals.step_starting.send(optimizer)
        result = original(optimizer, *args, **kwargs)
        signals.step_done.send(optimizer)
        return result


def step_through(original: Interceptor, wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    """The step of an object that holds an optimizer, and may call that once for each group of parameters."""
    wrappers.add(wrapper)
    return _step(lambda _, *rest, **named: original(wrapper, *rest, **named), wrapper.optimizer, *args, **kwargs)


def _outermost_then(send: Callable[[Any], object]) -> Interceptor:
    nesting = Nesting()

    def call(original: Interceptor, module: Any, *args: Any, **kwargs: Any) -> Any:
        with nesting as outermost:
            result = original(module, *args, **kwargs)
        if outermost:
            send(module)
        return result

    return call


def load_checkpoint(original: Interceptor, *args: Any, **kwargs: Any) -> Any:
    if torch.utils.data.get_worker_info() is not None:
        return original(*args, **kwargs)
    signals.checkpoint_loading.send()
    loaded = None
    try:
        loaded = original(*args, **kwargs)
        return loaded
    finally:
        signals.checkpoint_loaded.send(loaded)


def save_checkpoint(original: Interceptor, *args: Any, **kwargs: Any) -> Any:
    content = args[0] if args else kwargs.get("obj", kwargs.get("state_dict"))
    if not isinstance(content, (dict, torch.nn.Module)) or torch.utils.data.get_worker_info() is not None:
        return original(*args, **kwargs)
    target = args[1] if len(args) > 1 else kwargs.get("f", kwargs.get("filename"))
    signals.checkpoint_saving.send()
    try:
        return original(*args, **kwargs)
    finally:
        signals.checkpoint_saved.send(os.fsdecode(target) if isinstance(target, (str, os.PathLike)) else None)
