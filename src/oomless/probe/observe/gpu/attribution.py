"""Splits a GPU's allocated memory by category, line, module and the variable that keeps it."""

from __future__ import annotations

import collections
import re
import sys
import threading
import weakref
from types import FrameType
from typing import Any, Iterable

import torch

from ...channel import emit
from ...compat import autograd, modules
from ...compat.tensors import no_torch_function
from ...compat.tracing import untraced
from ...compat.variables import READING
from ...events.base import Frame
from ...events.census import Census, Share, TensorHolder
from ...guard import guarded
from ...hooks import loaders, signals
from ...inspect import sites
from ...inspect.sizes import tensors_in
from ...inspect.source import source_of
from .. import Options, allocator, phases
from . import graphs
from .blocks import AllocatorBlock, AllocatorBlocks, address_of, site
from .object_graph import TensorFinder, variables

_LISTED = 8
_HIGH_POINTS = 6
_HIGHER = 1.2
_WORTH_A_LOOK = 0.02  # of the GPU
_ITEM = re.compile(r"\[\d+\]|\[[^\]]*\d[^\]]*\]")
_ACTIVE_PHASES = ("train", "validation")


class _AttributionState:
    def __init__(self) -> None:
        self.loaded: list[tuple[Frame | None, list[weakref.ref[Any]]]] = []  # the CUDA tensors of recent checkpoints
        self.highest: dict[str, int] = {}
        self.high_points = 0


_state = _AttributionState()


NEEDS = (autograd.FEATURE, modules.FEATURE, READING)


def install(options: Options) -> None:
    signals.checkpoint_loaded.connect(_note_checkpoint)
    signals.backward_starting.connect(lambda: _at_high_point("train"))
    signals.batch_wanted.connect(lambda wanted: _at_high_point("validation") if wanted.loader.trains is False else None)


def _note_checkpoint(loaded: Any) -> None:
    if allocator.devices() and not loaders.fetching.active:
        tensors = [weakref.ref(tensor) for _, tensor in TensorFinder().tensors([("", loaded)]) if tensor.is_cuda]
        _state.loaded = [*_state.loaded[-7:], (sites.user_site(), tensors)]


def _at_high_point(phase: str) -> None:
    """Attribute the memory at a peak. The first step has no optimizer state yet, so it is passed over."""
    if _state.high_points >= _HIGH_POINTS or not phases.counts.backwards or not allocator.gpus:
        return
    if phases.counts.batches + phases.counts.backwards > 2000:
        _state.high_points = _HIGH_POINTS
    device, usage = max(allocator.read().items(), key=lambda each: each[1].allocated)
    if usage.allocated > max(_state.highest.get(phase, 0) * _HIGHER, allocator.gpus[device].capacity * _WORTH_A_LOOK):
        _state.highest[phase] = usage.allocated
        _state.high_points += 1
        record(device, phase)


def record(device: int, phase: str) -> None:
    census = take(device, phase, next(sites.frames(), None))
    if census:
        emit(census)


@guarded
def take(device: int, phase: str, frame: FrameType | None) -> Census | None:
    """Attribute a GPU's memory to its holders. `frame` is where the thread that uses the GPU stands."""
    if getattr(torch.cuda, "get_allocator_backend", lambda: "native")() != "native":
        return None
    with untraced(), no_torch_function():
        return MemoryAttribution(device, phase, list(sites.frames(frame)) if frame else []).result()


class MemoryAttribution:
    def __init__(self, device: int, phase: str, frames: list[FrameType]) -> None:
        self._device, self._phase = device, phase
        self._blocks = AllocatorBlocks(device)
        forwards = [depth for depth, frame in enumerate(frames) if frame.f_code.co_name == "forward"]
        backwards = [depth for depth, frame in enumerate(frames) if frame.f_code is phases.BACKWARD]
        working = max([*forwards, *backwards], default=-1) + 1
        self._working, self._callers = frames[:working], frames[working:]
        self._reach = TensorFinder()

    def result(self) -> Census:
        in_flight = [(name, value) for name, value in variables(self._working) if name != "self"]
        # This very frame may be the main thread's, and in a variable it would keep all its callers alive.
        main = list(sites.frames(sys._current_frames().get(threading.main_thread().ident or 0)))
        callers = [*self._callers, *(frame for frame in main if frame not in self._working)]
        callers = sorted(dict.fromkeys(callers), key=lambda frame: not sites.is_user(frame.f_code.co_filename))
        named = list(self._reach.tensors([*variables(callers, with_globals=True), *variables(self._working)]))
        walk = graphs.GraphWalk(self._claim_model())
        graph_bytes = self._claim_in_flight(in_flight, walk)
        uses_gradients = graphs.state.gradients_in_validation or walk.reached_an_input
        kept = self._claim_kept(named, walk)
        rest = "activations" if self._working and self._phase in _ACTIVE_PHASES else "other_tensors"
        categories: collections.Counter[str] = collections.Counter()
        for block in self._blocks.all:
            block.category = block.category or rest
            categories[block.category] += block.size
        call = next((sites.describe(frame) for frame in callers if sites.is_user(frame.f_code.co_filename)), None)
        return Census(
            allocator.gpus[self._device].index,
            self._phase,
            0,
            sum(categories.values()),
            dict(categories),
            [Share(size, category, site(line)) for (category, line), size in self._largest(AllocatorBlock.line)],
            [Share(size, category, None, name) for (category, name), size in self._largest(lambda each: each.module)],
            kept,
            graph_bytes,
            call,
            uses_gradients or _asks_for_gradients(call),
            any("BatchNorm" in type(module).__name__ for _, module in self._reach.modules),
            self._blocks.largest_idle,
        )

    def _claim_model(self) -> dict[int, str]:
        """Claim the model's and the optimizers' blocks.

        Return the name of each parameter's module, by the parameter's id.
        """
        owners = {
            id(tensor): (tensor, path)
            for path, module in reversed(self._reach.modules)
            for tensor in modules.tensors_of(module)
        }
        optimizers = list(phases.optimizers)
        trained = [parameter for each in optimizers for group in each.param_groups for parameter in group["params"]]
        for tensor, module in [*owners.values(), *((parameter, None) for parameter in trained)]:
            self._blocks.claim(tensor, "parameters", module)
            if tensor.is_leaf and tensor.grad is not None:
                self._blocks.claim(tensor.grad, "gradients", module)
        for optimizer in optimizers:
            for parameter, state in list(optimizer.state.items()):
                for tensor in tensors_in(state):
                    self._blocks.claim(tensor, "optimizer_state", owners.get(id(parameter), (None, None))[1])
        return {key: module for key, (_, module) in owners.items()}

    def _claim_in_flight(self, in_flight: list[tuple[str, Any]], walk: graphs.GraphWalk) -> int:
        tensors = [tensor for _, value in in_flight for tensor in tensors_in(value, depth=2)]
        saved = [
            self._blocks.claim(each, "activations", module) for root in tensors for each, module in walk.saved_by(root)
        ]
        for tensor in tensors:
            self._blocks.claim(tensor, "activations")
        return sum(block.size for block in saved if block)

    def _claim_kept(self, named: list[tuple[str, Any]], walk: graphs.GraphWalk) -> list[TensorHolder]:
        loaded = {address_of(ref()): at for at, refs in _state.loaded for ref in refs if ref() is not None}
        groups: dict[str, _Group] = collections.defaultdict(_Group)
        for path, tensor in named:
            own = self._blocks.claim(tensor, "other_tensors")
            saved = [self._blocks.claim(each, "activations", module) for each, module in walk.saved_by(tensor)]
            checkpoint = loaded.get(address_of(tensor)) if own else None
            if own or any(saved):
                group = groups[re.split(r"\[", path)[0] if checkpoint else _ITEM.split(path)[0]]
                group.add(path, own, [block for block in saved if block], checkpoint)
        largest = sorted((group.as_kept(name) for name, group in groups.items()), key=lambda kept: -kept.bytes)
        for kept in largest[:2]:
            kept.stored_at = _line_that_adds_to(kept, self._callers)
        return largest[:_LISTED]

    def _largest(self, key: Any) -> list[tuple[tuple[str, Any], int]]:
        sizes: collections.Counter[tuple[str, Any]] = collections.Counter()
        for block in self._blocks.all:
            if key(block):
                sizes[block.category or "", key(block)] += block.size
        return sizes.most_common(_LISTED)


class _Group:
    """The tensors in one variable or container."""

    def __init__(self) -> None:
        self._paths: list[str] = []
        self._own: list[AllocatorBlock] = []
        self._saved: list[AllocatorBlock] = []
        self._checkpoint: Frame | None = None

    def add(self, path: str, own: AllocatorBlock | None, saved: list[AllocatorBlock], checkpoint: Frame | None) -> None:
        self._paths.append(path)
        self._own += [own] if own else []
        self._saved += saved
        self._checkpoint = self._checkpoint or checkpoint

    def as_kept(self, name: str) -> TensorHolder:
        graph_bytes, several = sum(block.size for block in self._saved), len(self._paths) > 1
        calls = _commonest(block.model_call() for block in self._own + self._saved)
        return TensorHolder(
            name if several else self._paths[0],
            sum(block.size for block in self._own) + graph_bytes,
            graph_bytes,
            len(self._paths),
            self._paths[-1] if several else None,
            _commonest(block.line() for block in self._own),
            calls,
            self._checkpoint,
        )


def _commonest(lines: Iterable[tuple[str, int] | None]) -> Frame | None:
    return next((site(line) for line, _ in collections.Counter(filter(None, lines)).most_common(1)), None)


def _line_that_adds_to(kept: TensorHolder, callers: list[FrameType]) -> Frame | None:
    """Find it by the container's last name, and nearest to where its tensors are made."""
    name = re.findall(r"\w+", _ITEM.split(kept.name)[0].partition("[")[0])[-1]
    near = kept.called_at or kept.made_at
    files = [*([near.file] if near else []), *(frame.f_code.co_filename for frame in callers)]
    for source in filter(None, map(source_of, filter(sites.is_user, dict.fromkeys(files)))):
        lines = sorted(source.lines_adding_to(name))
        if lines:
            return sites.locate(source.file, min(lines, key=lambda line: abs(line - (near.line if near else 0))))
    return None


def _asks_for_gradients(call: Frame | None) -> bool:
    """Whether backward would follow the call. Before the first validation batch is through, only the source tells."""
    source = call and source_of(call.file)
    return bool(call and source and source.asks_for_gradients(call.line))
