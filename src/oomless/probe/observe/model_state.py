"""Measures parameters, gradients and optimizer state, ever more rarely. A shard counts at its own size."""

from __future__ import annotations

import collections
import contextlib
import os
import weakref
from typing import Any, Counter, Iterable, Iterator, Tuple

from ..compat import modules
from ..compat.tensors import local_shard, no_torch_function, storage_of
from ..guard import guarded
from ..hooks import signals, training
from ..inspect.sizes import tensors_in
from . import Options, allocator, libraries, phases

_Sizes = Counter[Tuple[int, str]]  # bytes, by device and category


class _ModelState:
    def __init__(self) -> None:
        self.roots: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.is_stale = True
        self.backwards = self.steps = 0  # since the latest optimizer was built
        self.resident: _Sizes = collections.Counter()  # between steps
        self.fullest: _Sizes = collections.Counter()
        self.before_backward: _Sizes = collections.Counter()


_state = _ModelState()

NEEDS = (modules.FEATURE,)


def install(options: Options) -> None:
    """It must hear of a step before `phases` ends that step's interval."""
    signals.mode_set.connect(note_model)
    signals.model_moved.connect(note_model)
    signals.optimizer_built.connect(lambda _: vars(_state).update(vars(_ModelState()), roots=_state.roots))
    signals.backward_starting.connect(_before_backward)
    signals.backward_done.connect(_after_backward)
    signals.step_starting.connect(_before_step)
    signals.step_done.connect(_after_step)
    os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]


def note_model(module: Any) -> None:
    if id(module) not in _state.roots and (modules.children_of(module) or modules.tensors_of(module)):
        _state.roots[id(module)], _state.is_stale = module, _state.is_stale or _state.steps < 16


@guarded
def categories(device: int, phase: str, peak_bytes: int, final_bytes: int) -> dict[str, int]:
    """The model's part of an interval's peak. A peak near its end, in backward, has all the gradients."""
    if _state.is_stale and not _state.steps:
        _state.resident, _state.is_stale = _measure(), False
    gradients = _state.fullest[device, "gradients"]
    if phase != "optimizer" and (phase != "train" or peak_bytes - final_bytes > gradients):
        gradients = _state.before_backward[device, "gradients"]
    sizes = {
        **{name: _state.resident[device, name] for name in ("parameters", "optimizer_state")},
        "gradients": gradients,
    }
    for name, size in sizes.items():  # they were measured at other moments
        sizes[name] = min(size, peak_bytes)
        peak_bytes -= sizes[name]
    return sizes if sizes["parameters"] or phases.optimizers else {}


def parts(named: Iterable[tuple[str | None, Any]], optimizers: list[Any]) -> Iterator[tuple[str, Any, str | None]]:
    """Each tensor of the modules and optimizers, between its category and its module's name. Some come twice."""
    yield from ((category, tensor, None) for category, tensor in libraries.tensors_of(list(training.wrappers)))
    owners = {
        id(tensor): (tensor, name) for name, module in reversed(list(named)) for tensor in modules.tensors_of(module)
    }
    trained = [parameter for each in optimizers for group in each.param_groups for parameter in group["params"]]
    for tensor, name in [
        *owners.values(),
        *((parameter, None) for parameter in trained if id(parameter) not in owners),
    ]:
        yield "parameters", tensor, name
        yield from ((category, part, name) for category, part in libraries.tensors_of([tensor]))
        if tensor.is_leaf and tensor.grad is not None:
            yield "gradients", tensor.grad, name
    for optimizer in optimizers:
        for parameter, state in list(optimizer.state.items()):
            name = owners.get(id(parameter), (None, None))[1]
            yield from (("optimizer_state", tensor, name) for tensor in tensors_in(state))


def _is_due(count: int) -> bool:
    return count & (count - 1) == 0


def _before_backward() -> None:
    _state.backwards += 1
    if _state.backwards in (2, 3):  # those that are accumulated, or not set to None, are there by now
        _state.before_backward |= _measure()


def _after_backward() -> None:
    if _state.backwards <= 2 and not _state.steps:
        _state.fullest |= _measure()


def _before_step(_optimizer: Any) -> None:
    if _state.steps < 2:  # by now they are reduced, and sharded if they are to be
        _state.fullest = _measure()


def _after_step(_optimizer: Any) -> None:
    """Only between steps are no sharded weights gathered."""
    _state.steps += 1
    if _state.is_stale or _is_due(_state.steps):
        _state.resident, _state.is_stale = _measure(), False


def _measure() -> _Sizes:
    if not allocator.gpus:
        return collections.Counter()
    found, waiting = {}, list(_state.roots.values())
    while waiting:
        module = waiting.pop()
        if module is not None and id(module) not in found:
            found[id(module)] = None, module
            waiting += modules.children_of(module).values()
    storages: dict[int, tuple[tuple[int, str], int]] = {}  # by address: its GPU and category, and its size
    views: dict[int, dict[int, int]] = collections.defaultdict(dict)  # of each storage: their sizes by address
    with no_torch_function():
        for category, tensor, _ in parts(found.values(), list(phases.optimizers)):
            shard = local_shard(tensor)
            with contextlib.suppress(RuntimeError):  # a sparse or a wrapped tensor has no storage
                if shard.is_cuda:
                    storage = storage_of(shard)
                    storages.setdefault(storage.data_ptr(), ((shard.get_device(), category), storage.nbytes()))
                    own = views[storage.data_ptr()]
                    own[shard.data_ptr()] = max(shard.numel() * shard.element_size(), own.get(shard.data_ptr(), 0))
    sizes: _Sizes = collections.Counter()
    for address, (key, whole) in storages.items():  # a view of a bucket for collectives is not the bucket
        sizes[key] += min(sum(views[address].values()), whole)
    return sizes
