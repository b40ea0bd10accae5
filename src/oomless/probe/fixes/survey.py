"""Measures what each block of a model saves for backward, and whether it is safe to recompute.

Only for rehearsals. Nothing is kept and backward gets blank tensors, so even a batch that is far too large is measured
to its end. The peak of such a run is the least that recomputing and offloading could reach.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable

import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from ..channel import emit
from ..compat.tensors import base_of, storage_of, version
from ..events.fixes import Block, Survey
from .effects import ModuleState, SideEffectTracer, known_effect
from .recompute import split_arguments
from .saving import Saved, SavedTensor, TensorLayout, is_ordinary, is_taken

_GROWTH = 1.05  # a pass is recorded if it saves this much more than any before
_largest: dict[str, int] = {}
_effects: dict[str, str | None] = {}


class _Blank:
    def __init__(self, tensor: Any, size: int) -> None:
        self._layout, self._size, self._device = TensorLayout(tensor), size, tensor.device

    def get(self) -> Any:
        return self._layout.over(torch.empty(self._size, dtype=torch.uint8, device=self._device))


class ActivationProfiler:
    """Measures one forward pass."""

    def __init__(self, model: Any) -> None:
        self._model = type(model).__name__
        self._names = {id(each): f"{self._model}.{path}".rstrip(".") for path, each in model.named_modules()}
        self._blocks: list[Block] = []
        self._open: list[tuple[int, Any, list[int]]] = []  # the calls in progress: place, module, calls made so far
        self._seen: dict[int, Any] = {}
        self._inputs: list[tuple[Block, Any, int]] = []
        self._objects: list[tuple[Block, ModuleState]] = []

    def save(self, tensor: Any) -> Saved:
        base = base_of(tensor)
        if not tensor.is_cuda or isinstance(base, nn.Parameter) or not is_ordinary(tensor):
            return SavedTensor(tensor)
        storage = storage_of(tensor)
        earlier = self._seen.get(storage.data_ptr())
        if earlier is None or earlier.expired():
            self._seen[storage.data_ptr()] = StorageWeakRef(storage)
            for place, _, _ in self._open:
                self._blocks[place].saved_bytes += storage.nbytes()
        return _Blank(tensor, storage.nbytes())

    def call(self, module: Any, call: Callable[[], Any], arguments: Any) -> Any:
        block = self._enter(module, arguments)
        modules = list(module.modules())
        is_new = block.name not in _effects
        state, trial = (
            (ModuleState(modules, _without_tensors(*arguments)), SideEffectTracer(modules)) if is_new else (None, None)
        )
        try:
            with trial or contextlib.nullcontext():
                output = call()
        finally:
            self._open.pop()
        if state is not None and trial is not None:
            _effects[block.name] = known_effect(modules) or trial.effect or state.effect()
            self._objects.append((block, ModuleState([], split_arguments(arguments)[1])))
        block.unsafe = block.unsafe or _effects[block.name]
        if block.unsafe and self._open:
            parent = self._blocks[self._open[-1][0]]
            parent.unsafe = parent.unsafe or block.unsafe
        return output

    def _enter(self, module: Any, arguments: Any) -> Block:
        block = Block(self._names.get(id(module), ""), self._open[-1][0] if self._open else -1)
        if not block.name or is_taken():
            block.unsafe = "the script checkpoints it itself" if block.name else "it is not a part of the model"
        if self._open:
            _, parent, calls = self._open[-1]
            block.position = calls[0] if is_plain_sequential(parent) else None
            calls[0] += 1
        for tensor in split_arguments(arguments)[0]:
            if tensor.is_cuda and is_ordinary(tensor):
                block.input_bytes += storage_of(tensor).nbytes()
                self._inputs.append((block, _counter_of(tensor), version(tensor)))
        self._open.append((len(self._blocks), module, [0]))
        self._blocks.append(block)
        return block

    def finish(self) -> None:
        for block, state in self._objects:
            if block.unsafe is None and state.changed():
                block.unsafe = _effects[block.name] = "the script changes an argument of it after the call"
        for block, counter, before in self._inputs:
            block.input_changes = block.input_changes or version(counter) != before
        if self._blocks and self._blocks[0].saved_bytes > _GROWTH * _largest.get(self._model, 0):
            _largest[self._model] = self._blocks[0].saved_bytes
            emit(Survey(self._blocks))


def _without_tensors(args: Any, kwargs: Any) -> list[Any]:
    """The arguments that are not tensors.

    Tensors are left out since a layer that changes its input in place can still be recomputed with the one before it.
    """
    return [each for each in (*args, *kwargs.values()) if not isinstance(each, torch.Tensor)]


def _counter_of(tensor: Any) -> Any:
    """An empty tensor that shares the count of changes in place, but holds no memory."""
    counter = tensor.detach()
    counter.data = tensor.new_empty(0)
    return counter


def is_plain_sequential(module: Any) -> bool:
    return type(module).forward is nn.Sequential.forward and "forward" not in vars(module)
