"""Activation checkpointing: runs a block again in backward, in place of keeping what it saved.

The graph is the one that the script builds, so gradients are summed in the same order. A block keeps its saved tensors
until it returns, and lets go of them only if it had no side effect. Declining is therefore always possible.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from typing import Any, Callable

import torch

from ..compat.modules import tensors_of
from ..inspect.objects import map_leaves
from .effects import ModuleState, SideEffectTracer, known_effect
from .forward_state import ForwardState
from .outcomes import applied, declined, failure
from .saving import Saved, SavedTensor, is_taken, saving

FIX = "recompute"
_tried: dict[str, str | None] = {}  # each block's side effect, as its trial found it


class _SavedSlot:
    """Stands for one saved tensor."""

    def __init__(self, block: _CheckpointedCall, tensor: Any) -> None:
        self.block: _CheckpointedCall | None = block
        self.saved: Saved | None = SavedTensor(tensor)
        self.kind = _kind(tensor)

    def get(self) -> Any:
        if self.block is not None:
            self.block.recompute()
        assert self.saved is not None
        return self.saved.get()


class _SavedInput:
    def __init__(self, saved: Saved, requires_grad: bool) -> None:
        self.saved, self.requires_grad = saved, requires_grad


class Recomputer:
    def __init__(self, save: Callable[[Any], Saved], again: Callable[[], Any]) -> None:
        """`save` stores a tensor that must be kept. `again()` is a context to recompute in."""
        self.save, self.again = save, again

    def run(self, name: str, layers: list[Any], call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        modules = list({id(each): each for layer in layers for each in layer.modules()}.values())
        effect = "the script checkpoints it itself" if is_taken() else _tried.get(name) or known_effect(modules)
        if effect is not None:
            declined(FIX, name, effect)
            return call(*args, **kwargs)
        return _CheckpointedCall(self, name, call).forward(modules, (args, kwargs))


class _CheckpointedCall:
    """One call of a block."""

    def __init__(self, recomputer: Recomputer, name: str, call: Callable[..., Any]) -> None:
        self._recomputer, self._name, self._call = recomputer, name, call
        self._slots: list[weakref.ref[_SavedSlot]] = []
        self._lock = threading.Lock()  # each GPU has its own thread in backward
        self._moment: tuple[ForwardState, ModuleState] | None = None
        self._inputs: Any = None

    def forward(self, modules: list[Any], arguments: Any) -> Any:
        own = [each for module in modules for each in tensors_of(module)]
        devices = {each.device for each in (*split_arguments(arguments)[0], *own) if each.is_cuda}
        forward_state, state = ForwardState(modules, devices), ModuleState(modules, arguments)
        trial = None if self._name in _tried else SideEffectTracer(modules)
        with saving(self._pack), trial or contextlib.nullcontext():
            output = self._call(*arguments[0], **arguments[1])
        if trial is not None:
            _tried[self._name] = trial.effect
        effect = _tried[self._name] or state.effect()
        if forward_state.settle() and threading.current_thread() is not threading.main_thread():
            effect = effect or "it draws from a random stream that other replicas draw from too"
        if effect is None:
            state.hold_only(split_arguments(arguments)[1])
            self._moment = forward_state, state
            self._let_go(arguments, set(map(id, own)))
        else:
            self._keep_all(effect)
        return output

    def _pack(self, tensor: Any) -> Saved:
        slot = _SavedSlot(self, tensor)
        self._slots.append(weakref.ref(slot))
        return slot

    def _live_slots(self) -> list[tuple[_SavedSlot, SavedTensor]]:
        slots = (reference() for reference in self._slots)
        return [(slot, slot.saved) for slot in slots if slot is not None and isinstance(slot.saved, SavedTensor)]

    def _keep_all(self, effect: str) -> None:
        declined(FIX, self._name, effect)
        for slot, kept in self._live_slots():
            slot.block, slot.saved = None, kept if kept.has_changed() else self._recomputer.save(kept.tensor)

    def _let_go(self, arguments: Any, own: set[int]) -> None:
        applied(FIX, self._name)
        save = self._recomputer.save
        self._inputs = _mapped(arguments, torch.Tensor, lambda each: _SavedInput(save(each), each.requires_grad))
        for slot, kept in self._live_slots():
            if id(kept.tensor) in own:
                slot.block = None
            else:
                slot.saved = None

    def recompute(self) -> None:
        with self._lock:
            if self._moment is None:
                return
            forward_state, state = self._moment
            args, kwargs = _mapped(self._inputs, _SavedInput, self._restored)
            again: list[SavedTensor] = []
            with self._recomputer.again(), forward_state.restored(), saving(_collecting(again)):
                changed = state.changed()
                if changed is not None:
                    raise failure(FIX, self._name, f"the script changes {changed} between forward and backward")
                self._call(*args, **kwargs)
            slots = [reference() for reference in self._slots]
            pairs = [(slot, kept) for slot, kept in zip(slots, again) if slot is not None and slot.block is not None]
            if len(again) != len(slots) or any(slot.kind != _kind(kept.tensor) for slot, kept in pairs):
                raise failure(FIX, self._name, "it ran other operators the second time")
            for slot, kept in pairs:
                slot.block, slot.saved = None, kept
            self._moment = self._inputs = None

    def _restored(self, stored: _SavedInput) -> Any:
        if isinstance(stored.saved, SavedTensor) and stored.saved.has_changed():
            raise failure(FIX, self._name, "the script changes its input in place after the call")
        return stored.saved.get().detach().requires_grad_(stored.requires_grad)


def _collecting(into: list[SavedTensor]) -> Callable[[Any], Saved]:
    def pack(tensor: Any) -> Saved:
        into.append(SavedTensor(tensor))
        return into[-1]

    return pack


def _kind(tensor: Any) -> tuple[Any, ...]:
    return tensor.dtype, tensor.device, None if getattr(tensor, "is_nested", False) else tuple(tensor.shape)


def split_arguments(arguments: Any) -> tuple[list[Any], list[Any]]:
    """The distinct tensors in a call's arguments, and the other objects, which the script may yet change."""
    found: list[Any] = []
    map_leaves(arguments, found.append)
    tensors = {id(each): each for each in found if isinstance(each, torch.Tensor)}
    return list(tensors.values()), [each for each in found if id(each) not in tensors]


def _mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Copy nested containers with each `kind` changed. One that is passed twice stays one, for `query is key`."""
    done: dict[int, Any] = {}

    def once(leaf: Any) -> Any:
        if isinstance(leaf, kind) and id(leaf) not in done:
            done[id(leaf)] = change(leaf)
        return done.get(id(leaf), leaf)

    return map_leaves(value, once)
