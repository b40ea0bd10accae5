"""Recognises phases from what the process does.

Time is cut into intervals at batches, backward passes, optimizer steps, model switches and checkpoints. An interval
is named when it ends: a forward pass looks the same in training and validation until backward follows, or does not.
"""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Mapping
from types import FrameType
from typing import Any, Callable, Iterable

import torch

from ..channel import emit
from ..compat import variables
from ..compat.variables import local_variables
from ..events.training import CheckpointSaved, ModelSeen, OptimizerBuilt
from ..hooks import loaders, signals
from ..hooks.epochs import LoaderEpoch, LoaderInfo
from ..inspect import sites
from ..inspect.source import source_of
from . import Options, allocator

_RECORDED = 20  # of each kind of event
# In a long job's steady steps, an interval this brief is left to the next: reading the allocator costs as much.
_BRIEF_SECONDS, _STEADY_STEPS = 0.0003, 16
_MODEL_ALLOCATIONS, _SMALL_MODEL_ALLOCATIONS = 8, 3


class Counts:
    def __init__(self) -> None:
        self.steps = self.backwards = self.batches = self.skipped_steps = 0
        self.crashed = False

    @property
    def real_steps(self) -> int:
        """How far the job is, with the steps that were skipped."""
        return (self.steps or self.backwards) + self.skipped_steps


counts = Counts()
optimizers: weakref.WeakSet[Any] = weakref.WeakSet()


class _PhaseState:
    def __init__(self) -> None:
        self.settled = "setup"  # the phase of the last interval that did any work
        self.forced: str | None = None  # inside an optimizer step, a save or a load
        self.latest: LoaderEpoch | None = None  # gave the batch in hand
        self.unused: list[LoaderInfo] = []  # gave batches that no model has run on yet
        self.evaluated: weakref.ref[Any] | None = None  # the trained model, once switched to eval()
        self.allocations = self.backwards_at_batch = 0
        self.sizes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.events: dict[type, int] = {}
        self.closed_at = 0.0


_state = _PhaseState()


NEEDS = (variables.READING,)


def install(options: Options) -> None:
    close = _close if options.detailed else _close_unless_brief
    signals.batch_wanted.connect(lambda _: close())
    signals.batch_fetched.connect(_on_batch)
    signals.epoch_ended.connect(_on_epoch_end)
    signals.backward_done.connect(_on_backward)
    signals.optimizer_built.connect(_on_optimizer)
    signals.step_starting.connect(lambda _: _enter("optimizer", close))
    signals.step_done.connect(_on_step)
    signals.mode_set.connect(_on_mode)
    signals.model_moved.connect(lambda _: _close())
    signals.checkpoint_loading.connect(_on_loading)
    signals.checkpoint_loaded.connect(_on_loaded)
    signals.checkpoint_saving.connect(lambda: _enter("save"))
    signals.checkpoint_saved.connect(_on_saved)
    signals.out_of_memory.connect(lambda event: _on_failure(event.phase))
    signals.steps_skipped.connect(_on_skip)
    signals.exiting.connect(_close)
    os.register_at_fork(after_in_child=_forget)


def latest_epoch() -> LoaderEpoch | None:
    """The epoch that gave the batch in hand."""
    return _state.latest


def batch_is_untrained() -> bool:
    """Whether no backward pass has followed the latest batch."""
    return _state.backwards_at_batch == counts.backwards


def current() -> str:
    """The best guess for the open interval."""
    if _state.forced:
        return _state.forced
    latest = _state.latest
    if _evaluating() or (latest and latest.loader.trains is False):
        return "validation"
    if latest or counts.backwards:
        return "train"
    return _state.settled


def ran_model(allocations: int) -> bool:
    """Whether so many allocations are more than moving a batch to the GPU. Without gradients, a model makes few."""
    return allocations >= (_SMALL_MODEL_ALLOCATIONS if _evaluating() else _MODEL_ALLOCATIONS)


def at(frame: FrameType | None) -> str:
    """The phase of a thread that is stopped at `frame`, for which the modules that it is inside are evidence too."""
    callers = list(sites.frames(frame))
    if any(each.f_code is BACKWARD for each in callers):
        return "validation" if _validating_with_gradients() else "train"
    modules: list[Any] = [local_variables(each).get("self") for each in callers if each.f_code.co_name == "forward"]
    modules = [module for module in modules if isinstance(module, torch.nn.Module)]
    guess = current()
    if guess == "validation" and _is_training_all_the_same(callers):
        return "train"
    if not modules or guess in ("save", "validation"):
        return guess
    if (_state.latest and _state.latest.loader.trains) or (modules[-1].training and torch.is_grad_enabled()):
        return "train"
    is_training = torch.is_grad_enabled() and counts.backwards and not _state.latest
    return "train" if is_training or _is_training_all_the_same(callers) else "validation"


def _is_training_all_the_same(callers: list[FrameType]) -> bool:
    """Whether it is in a step whose model was left in eval mode, or in one that generates what it then trains on."""
    if any(each.f_code.co_name == "training_step" for each in callers):
        return True
    if counts.backwards or not optimizers or not torch.is_grad_enabled():
        return False
    lines = (
        (source_of(each.f_code.co_filename), each.f_lineno)
        for each in callers
        if sites.is_user(each.f_code.co_filename)
    )
    return any(source and source.asks_for_gradients(line) for source, line in lines)


BACKWARD = getattr(torch.autograd.backward, "__wrapped__", torch.autograd.backward).__code__


def _evaluating() -> bool:
    model = _state.evaluated() if _state.evaluated else None
    # An average of the weights is put in eval() and only then frozen.
    return model is not None and not model.training and (not optimizers or _is_trainable(model))


def _is_trainable(module: Any) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _validating_with_gradients() -> bool:
    return bool(counts.steps and _evaluating() and _state.latest and not _state.latest.loader.trains)


def _close(phase: str | None = None) -> None:
    usages = allocator.end_interval()
    allocations = sum(usage.allocations for usage in usages.values())
    worked = ran_model(allocations - _state.allocations)
    _state.allocations = allocations
    if phase is None and not _state.forced:
        latest = _state.latest
        # Without a GPU, a run of batches that no backward follows is the only sign of validation.
        if latest and _state.unused and (worked or (not usages and _evaluating())):
            _state.unused.clear()
            latest.loader.trains = bool(latest.loader.trains)
        phase = current() if worked or not usages else _state.settled
    phase = phase or current()
    if phase in ("train", "validation", "resume"):
        _state.settled = phase
    signals.interval_ended.send(phase, usages)
    _state.closed_at = time.monotonic()


def _close_unless_brief() -> None:
    if counts.steps < _STEADY_STEPS or _state.unused or time.monotonic() - _state.closed_at > _BRIEF_SECONDS:
        _close()


def _enter(phase: str, close: Callable[[], None] = _close) -> None:
    close()
    _state.forced = phase


def _leave(phase: str | None) -> None:
    _state.forced = None
    _close(phase)


def _on_batch(epoch: LoaderEpoch, batch: Any) -> None:
    counts.batches += 1
    _state.backwards_at_batch = counts.backwards
    _state.latest = epoch
    _state.forced = None  # a step that raised never said that it was done
    if epoch.loader not in _state.unused:
        _state.unused.append(epoch.loader)


def _on_epoch_end(ended: LoaderEpoch) -> None:
    if _state.latest is ended:
        if ended.loader in _state.unused:  # a loader's own `__iter__` ends an epoch without asking for another batch
            _close()
        _state.latest = None


def _on_backward() -> None:
    validating = _validating_with_gradients()
    if not validating:
        counts.backwards += 1
    for loader in _state.unused:
        loader.trains = not validating
    _state.unused.clear()
    _close("validation" if validating else "train")


def _on_step(optimizer: Any) -> None:
    counts.steps += 1
    _state.evaluated = None  # a model that is updated is in training, whatever its flag says
    if _state.latest:
        _state.latest.loader.trains = True
    _leave("optimizer")


def _on_skip(steps: int) -> None:
    counts.skipped_steps += steps


def _on_failure(phase: str) -> None:
    """Settle the phase after an error.

    No backward will follow this batch, which must not make it count as validation.
    """
    _state.allocations = allocator.allocations()
    if phase == "train":
        _state.unused.clear()
    if phase in ("train", "validation"):
        _state.settled = phase


def _on_optimizer(optimizer: Any) -> None:
    optimizers.add(optimizer)
    _state.evaluated = None
    _close()
    _emit_few(OptimizerBuilt(type(optimizer).__name__, sites.user_site()))
    _describe_model(_trained_parameters([optimizer]))


def _on_mode(module: Any) -> None:
    if module not in _state.sizes:
        _state.sizes[module] = sum(parameter.numel() for parameter in module.parameters())
        recurrent = any(isinstance(each, torch.nn.RNNBase) for each in module.modules())
        if recurrent or not optimizers:
            _describe_model(list(module.parameters()), recurrent)
    trained = [sum(parameter.numel() for parameter in _trained_parameters([each])) for each in optimizers]
    if _state.sizes[module] * 2 <= max(trained, default=0):
        return  # a frozen part, such as a norm layer
    if module.training or _state.evaluated is None:
        # The interval that ends here ran before the switch.
        was_evaluating = module.training and _state.evaluated is not None and _state.evaluated() is module
        if was_evaluating and _worked():
            _close("validation")
        elif optimizers and not (module.training or counts.backwards):
            _close(_state.settled)  # a prefetcher takes its first batch while the model is still being copied
        else:
            _close()
    is_teacher = bool(optimizers) and not _is_trainable(module)
    if module.training:
        _state.evaluated = None
    elif not is_teacher:
        _state.evaluated = weakref.ref(module)


def _worked() -> bool:
    return allocator.allocations() - _state.allocations >= _SMALL_MODEL_ALLOCATIONS


def _on_loading() -> None:
    if not loaders.fetching.active:
        _enter("resume")


def _on_loaded(loaded: Any) -> None:
    if _state.forced != "resume":
        return
    settled = _state.settled
    _leave("resume" if loaded is None or isinstance(loaded, (Mapping, torch.nn.Module)) else settled)
    if counts.backwards:
        _state.settled = settled


def _on_saved(path: str | None) -> None:
    _leave("save")
    _emit_few(CheckpointSaved(path, counts.real_steps, sites.user_site()))


def _trained_parameters(owners: Iterable[Any]) -> list[Any]:
    return [parameter for owner in owners for group in owner.param_groups for parameter in group["params"]]


def _describe_model(parameters: list[Any], recurrent: bool = False) -> None:
    sizes = [(parameter.numel() * parameter.element_size(), parameter.dim()) for parameter in parameters]
    _emit_few(ModelSeen(sum(size for size, _ in sizes), sum(size for size, rank in sizes if rank >= 3), recurrent))


def _emit_few(event: Any) -> None:
    _state.events[type(event)] = _state.events.get(type(event), 0) + 1
    if _state.events[type(event)] <= _RECORDED:
        emit(event)


def _forget() -> None:
    global _state
    _state = _PhaseState()
    vars(counts).update(vars(Counts()))
