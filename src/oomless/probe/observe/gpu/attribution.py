"""Splits a GPU's allocated memory by category, line, module and the variable that keeps it."""

from __future__ import annotations

import collections
import gc
import sys
import threading
import weakref
from types import FrameType
from typing import Any, NamedTuple

import torch

from ...channel import emit
from ...compat import autograd, modules
from ...compat.tensors import no_torch_function
from ...compat.tracing import untraced
from ...compat.variables import READING, local_variables
from ...events.base import Frame
from ...events.census import Census, Share, TensorHolder
from ...guard import guarded
from ...hooks import loaders, signals
from ...inspect import sites
from ...inspect.sizes import tensors_in
from ...inspect.source import source_of
from .. import Options, allocator, libraries, model_state, phases
from . import garbage, graphs, job_setup
from .blocks import AllocatorBlock, AllocatorBlocks, address_of, site
from .holders import Holders
from .object_graph import TensorFinder, full_names, variables

_LISTED = 8
_HIGH_POINTS = 6
_HIGHER = 1.2
_WORTH_A_LOOK, _ALWAYS_WORTH_A_LOOK = 0.02, 1 << 30  # of the GPU, and in bytes
_LEAST_VOCABULARY = 8000  # a smaller table's length could as well be a layer's width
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
    least = min(allocator.gpus[device].capacity * _WORTH_A_LOOK, _ALWAYS_WORTH_A_LOOK)
    if usage.allocated > max(_state.highest.get(phase, 0) * _HIGHER, least):
        _state.highest[phase] = usage.allocated
        _state.high_points += 1
        record(device, phase)


def record(device: int, phase: str) -> None:
    census = take(device, phase, next(sites.frames(), None))
    if census:
        emit(census)


@guarded
def take(device: int, phase: str, frame: FrameType | None, has_failed: bool = False) -> Census | None:
    """Attribute a GPU's memory to its holders. `frame` is where the thread that uses the GPU stands."""
    if getattr(torch.cuda, "get_allocator_backend", lambda: "native")() != "native":
        return None
    with untraced(), no_torch_function(), garbage.kept():
        return MemoryAttribution(device, phase, list(sites.frames(frame)) if frame else [], has_failed).result()


def _is_at_work(frame: FrameType) -> bool:
    """Whether it is a forward or a backward pass."""
    code = frame.f_code
    return (
        code.co_name == "forward"
        or code is phases.BACKWARD
        or (code.co_name == "backward" and code.co_filename.endswith("/torch/_tensor.py"))
    )


class _Named(NamedTuple):
    path: str
    tensor: Any
    inside: str | None  # the library's function that the path starts in


class MemoryAttribution:
    def __init__(self, device: int, phase: str, frames: list[FrameType], has_failed: bool) -> None:
        self._device, self._phase, self._has_failed = device, phase, has_failed
        self._blocks = AllocatorBlocks(device)
        working = max((depth for depth, frame in enumerate(frames) if _is_at_work(frame)), default=-1) + 1
        self._working, self._callers = frames[:working], frames[working:]
        self._reach = TensorFinder()
        self._embedding: tuple[int, int] | None = None  # the vocabulary and the width

    def result(self) -> Census:
        # This very frame may be the main thread's, and in a variable it would keep all its callers alive.
        main = list(sites.frames(sys._current_frames().get(threading.main_thread().ident or 0)))
        callers = list(dict.fromkeys([*self._callers, *(frame for frame in main if frame not in self._working)]))
        own = [frame for frame in callers if sites.is_user(frame.f_code.co_filename)]
        named, models = self._name_all(own, [frame for frame in callers if frame not in own])
        walk = graphs.GraphWalk(self._claim_model(models))
        graph_bytes = self._claim_in_flight(walk)
        uses_gradients = graphs.state.gradients_in_validation or walk.reached_an_input
        kept = self._claim_kept(named, walk)
        garbage_of = self._claim_garbage()
        for category, tensor, _ in model_state.parts([], list(phases.optimizers)):  # those that no variable leads to
            self._blocks.claim(tensor, category)
        rest = "activations" if self._working and self._phase in _ACTIVE_PHASES else "other_tensors"
        categories: collections.Counter[str] = collections.Counter()
        for block in self._blocks.all:
            block.category = block.category or rest
            categories[block.category] += block.size
        call = next(map(sites.describe, own), None)
        checkpoints = walk.met_checkpointing or any(
            "/utils/checkpoint.py" in each.f_code.co_filename for each in self._working
        )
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
            any("BatchNorm" in type(module).__name__ for _, module in models),
            self._blocks.largest_idle,
            *self._blocks.slices(),
            self._running_module(models),
            job_setup.traits([module for _, module in models], self._reach.settings, self._blocks.all, checkpoints)
            or {},
            job_setup.options(self._reach.settings) or [],
            garbage_of,
        )

    def _name_all(self, own: list[FrameType], others: list[FrameType]) -> tuple[list[_Named], list[tuple[str, Any]]]:
        """Name the tensors and the modules: from the user's variables, or else from the outermost function's."""
        named = [_Named(path, tensor, None) for path, tensor in self._reach.tensors(variables(own, with_globals=True))]
        of_the_user = len(self._reach.modules)
        for frame in [*reversed(others), *reversed(self._working)]:
            code = frame.f_code
            inside = None if sites.is_user(code.co_filename) else getattr(code, "co_qualname", code.co_name)
            named += [_Named(path, tensor, inside) for path, tensor in self._reach.tensors(variables([frame]))]
        found = self._reach.modules
        return named, full_names([*found[:of_the_user], *(("", module) for _, module in found[of_the_user:])])

    def _running_module(self, models: list[tuple[str, Any]]) -> str | None:
        names = {id(module): name for name, module in models}
        running = (local_variables(each).get("self") for each in self._working if each.f_code.co_name == "forward")
        return next((names[id(module)] for module in running if id(module) in names), None)

    def _claim_model(self, models: list[tuple[str, Any]]) -> dict[int, str]:
        """Claim the model's and the optimizers' blocks. Return the name of each parameter's module, by its id."""
        for category, tensor in libraries.tensors_of(self._reach.settings):
            if category != "kv_cache":  # in training, backward needs those tensors anyway
                self._blocks.claim(tensor, category)
        for category, tensor, name in model_state.parts(
            models, list(filter(self._reach.has_reached, phases.optimizers))
        ):
            self._blocks.claim(tensor, category, name)
        for _, module in models[:1]:
            model_state.note_model(module)
        tables = [each for _, each in models if isinstance(each, torch.nn.Embedding)]
        self._embedding = max(((each.num_embeddings, each.embedding_dim) for each in tables), default=None)
        return {id(tensor): name for name, module in reversed(models) for tensor in modules.tensors_of(module)}

    def _claim(self, tensor: Any, category: str, module: str | None = None) -> AllocatorBlock | None:
        block = self._blocks.claim(tensor, category, module)
        if block and self._embedding and not getattr(tensor, "is_nested", False) and tensor.dim() > 1:
            words, width = self._embedding
            is_weight = tuple(tensor.shape) == (width, words) and not tensor.is_contiguous()  # cast, and transposed
            if tensor.shape[-1] == words >= _LEAST_VOCABULARY and not is_weight:
                block.category = "logits"
        return block

    def _claim_in_flight(self, walk: graphs.GraphWalk) -> int:
        values = [value for name, value in variables(self._working) if name != "self" or torch.is_tensor(value)]
        tensors = [tensor for value in values for tensor in tensors_in(value, depth=2)]
        saved = [self._claim(each, "activations", module) for root in tensors for each, module in walk.saved_by(root)]
        for category, tensor in libraries.tensors_of(self._reach.settings):
            self._blocks.claim(tensor, category)
        for tensor in tensors:
            self._claim(tensor, "activations")
        return sum(block.size for block in saved if block)

    def _claim_kept(self, named: list[_Named], walk: graphs.GraphWalk) -> list[TensorHolder]:
        loaded = {address_of(ref()): at for at, refs in _state.loaded for ref in refs if ref() is not None}
        holders = Holders()
        for path, tensor, inside in named:
            own = self._claim(tensor, "other_tensors")
            saved = [self._claim(each, "activations", module) for each, module in walk.saved_by(tensor)]
            if own or any(saved):
                checkpoint = loaded.get(address_of(tensor)) if own else None
                holders.add(path, inside, own, [block for block in saved if block], checkpoint)
        return holders.largest(self._callers)[:_LISTED]

    def _claim_garbage(self) -> dict[str, int]:
        """Claim what a collection would free, and count the user's objects in it. Only an error is worth the time."""
        least = allocator.gpus[self._device].capacity * _WORTH_A_LOOK
        if not self._has_failed or sum(block.size for block in self._blocks.all if not block.category) < least:
            return {}
        tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
        if sum(block.size for block in set(filter(None, map(self._blocks.unclaimed, tensors)))) < least:
            return {}
        dead, walk = garbage.uncollected(), graphs.GraphWalk({})
        for tensor in (each for each in dead if issubclass(type(each), torch.Tensor)):
            gradient = [tensor.grad] if tensor.is_leaf and tensor.grad is not None else []
            for each in (tensor, *gradient, *(saved for saved, _ in walk.saved_by(tensor))):
                self._blocks.claim(each, "garbage")
        kinds = collections.Counter(map(type, dead))
        files = {kind: getattr(sys.modules.get(str(kind.__module__)), "__file__", None) for kind in kinds}
        return {kind.__name__: count for kind, count in kinds.items() if files[kind] and sites.is_user(files[kind])}

    def _largest(self, key: Any) -> list[tuple[tuple[str, Any], int]]:
        sizes: collections.Counter[tuple[str, Any]] = collections.Counter()
        for block in self._blocks.all:
            if key(block):
                sizes[block.category or "", key(block)] += block.size
        return sizes.most_common(_LISTED)


def _asks_for_gradients(call: Frame | None) -> bool:
    """Whether backward would follow the call. Before the first validation batch is through, only the source tells."""
    source = call and source_of(call.file)
    return bool(call and source and source.asks_for_gradients(call.line))
