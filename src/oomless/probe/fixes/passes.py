"""Follows calls of modules. The outermost in a thread is a pass, within which the plan decides what is saved."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Callable, Iterator

import torch

from ..block_names import BlockName, parse_block
from ..compat import modules, tensors, variables
from ..compat.modules import children_of
from ..hooks import targets
from ..settings import Settings
from . import saving as _saving
from .costs import Costs
from .graphs import GraphDropper, is_wrapper
from .offload import FIX as OFFLOAD
from .offload import Offloader
from .outcomes import declined
from .recompute import FIX as RECOMPUTE
from .recompute import Recomputer
from .saving import SavedTensor, is_taken, saving
from .survey import ActivationProfiler, is_plain_sequential

_Call = Callable[..., Any]


class _ForwardPass:
    def __init__(self) -> None:
        self.blocks: dict[int, str] = {}  # by the id of the module
        self.slices: dict[int, dict[int, tuple[str, range]]] = {}  # by the id of the Sequential, then the first layer
        self.profiler: ActivationProfiler | None = None
        self.in_block = False
        self.calls = 0


class _CurrentPass(threading.local):
    current: _ForwardPass | None = None


NEEDS = (modules.FEATURE, tensors.FEATURE, variables.READING)


def install(plan: dict[str, Any], settings: Settings) -> None:
    _saving.install()
    passes = _Passes(plan, settings)
    targets.MODULE_CALL.intercept(passes.call)
    if any("[" in name for name in plan.get("recompute", ())):
        targets.SEQUENTIAL_FORWARD.intercept(passes.sequential)


class _Passes:
    def __init__(self, plan: dict[str, Any], settings: Settings) -> None:
        self._thread = _CurrentPass()
        self._surveys = bool(plan.get("survey")) and settings.rehearsal
        self._costs = Costs(host_is_real=not settings.rehearsal or settings.values == "all")
        budget = plan.get("offload_above")
        self._offloader = None if budget is None else Offloader(budget, self._costs)
        self._recomputer = Recomputer(self._offloader.save if self._offloader else SavedTensor, self._again)
        self._dropper = GraphDropper(plan["drop_graph"], self.method) if plan.get("drop_graph") else None
        self._names: dict[str, list[tuple[str, BlockName]]] = {}
        for name in plan.get("recompute", ()):
            block = parse_block(name)
            assert block is not None
            self._names.setdefault(block.model, []).append((name, block))

    def call(self, original: _Call, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        current = self._thread.current
        if current is not None:
            return self._inside(current, original, module, args, kwargs)
        if not is_wrapper(module):
            return self._outermost(module, lambda new: self._inside(new, original, module, args, kwargs))
        call = functools.partial(original, module, *args, **kwargs)
        return self._dropper.through_wrapper(call) if self._dropper else call()

    def method(self, original: _Call, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run a call such as `model.forward(x)`. It makes a pass only to drop its graph, so blocks keep their names."""
        call = functools.partial(original, module, *args, **kwargs)
        hooks = self._dropper.hooks_for(module) if self._dropper and self._thread.current is None else None
        if hooks is None:
            return call()
        with self._within(_ForwardPass()), hooks:
            return call()

    def _outermost(self, model: Any, run: Callable[[_ForwardPass], Any]) -> Any:
        hooks = self._dropper.hooks_for(model) if self._dropper else None
        with self._within(_ForwardPass()) as new:
            if hooks is not None or not torch.is_grad_enabled():
                with hooks or contextlib.nullcontext():
                    return run(new)
            try:
                with self._prepare(new, model) or contextlib.nullcontext():
                    return run(new)
            finally:
                self._costs.totals.module_calls += new.calls
                self._costs.tell_new_peak()
                if new.profiler is not None:
                    new.profiler.finish()

    def _prepare(self, new: _ForwardPass, model: Any) -> saving | None:
        for name, block in self._names.get(type(model).__name__, ()):
            _mark(new, model, name, block)
        if is_taken():
            if self._offloader is not None:
                declined(OFFLOAD, type(model).__name__, "the script has its own hooks on saved tensors there")
            return None
        if self._surveys:
            new.profiler = ActivationProfiler(model)
            return saving(new.profiler.save)
        return None if self._offloader is None else self._offloader.begin_pass()

    def _inside(self, current: _ForwardPass, original: _Call, module: Any, args: Any, kwargs: Any) -> Any:
        current.calls += not children_of(module)  # layers, not the containers around them
        if current.profiler is not None:
            return current.profiler.call(module, functools.partial(original, module, *args, **kwargs), (args, kwargs))
        name = current.blocks.get(id(module))
        if name is None:
            return original(module, *args, **kwargs)
        return self._block(current, name, [module], functools.partial(original, module), args, kwargs)

    def sequential(self, original: _Call, module: Any, input: Any) -> Any:
        current = self._thread.current
        slices = current.slices.get(id(module)) if current is not None else None
        if current is None or not slices:
            return original(module, input)
        layers, at = list(module), 0
        while at < len(layers):
            if at in slices:
                name, span = slices[at]
                chosen, at = layers[span.start : span.stop], span.stop
                input = self._block(current, name, chosen, functools.partial(_in_turn, chosen), (input,), {})
            else:
                input, at = layers[at](input), at + 1
        return input

    def _block(self, current: _ForwardPass, name: str, layers: list[Any], call: _Call, args: Any, kwargs: Any) -> Any:
        if current.in_block or not torch.is_grad_enabled():
            return call(*args, **kwargs)
        current.in_block = True
        try:
            return self._recomputer.run(name, layers, call, args, kwargs)
        finally:
            current.in_block = False

    @contextlib.contextmanager
    def _within(self, new: _ForwardPass) -> Iterator[_ForwardPass]:
        before, self._thread.current = self._thread.current, new
        try:
            yield new
        finally:
            self._thread.current = before

    @contextlib.contextmanager
    def _again(self) -> Iterator[None]:
        with self._within(_ForwardPass()) as new:
            yield
        self._costs.totals.recomputed_blocks += 1
        self._costs.totals.recomputed_calls += new.calls


def _in_turn(layers: list[Any], value: Any) -> Any:
    for layer in layers:
        value = layer(value)
    return value


def _mark(new: _ForwardPass, model: Any, name: str, block: BlockName) -> None:
    """Mark a block for activation checkpointing.

    Blocks are looked up in each pass, because DataParallel makes new replicas for each.
    """
    module = model
    for part in block.path:
        module = children_of(module).get(part) if module is not None else None
    if module is None:
        declined(RECOMPUTE, name, f"a {block.model} that was called has no such module")
    elif block.layers is None:
        new.blocks[id(module)] = name
    elif is_plain_sequential(module) and block.layers.stop <= len(module):
        new.slices.setdefault(id(module), {})[block.layers.start] = (name, block.layers)
    else:
        declined(RECOMPUTE, name, f"that is no plain Sequential of {block.layers.stop} layers or more")
