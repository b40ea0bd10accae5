"""Runs a module, a backward pass or an optimizer's step without the layer, once nothing has needed its values.

Nothing that such a region makes is read, and it leaves only floats behind that would be synthetic anyway.
"""

from __future__ import annotations

import collections
import weakref
from typing import Any, Callable, Hashable

import torch

from ...compat.autograd import backward_pass
from ...compat.dispatcher import has_compiled, has_expired
from ...guard import guarded
from ...hooks import targets, training
from ...inspect import sites
from ...inspect.sizes import tensors_in
from . import dispatch, policy, synthetic
from .deferred import materialize
from .dispatch import CodeRegion, state, this_thread
from .shadow import table

_CALLS_WITHOUT_GRADIENTS = 8  # these stand for a whole step where there is no backward pass, as in generation

_regions: dict[int, CodeRegion] = {}  # by the id of a module or an optimizer
_backward_passes: dict[Hashable, CodeRegion] = collections.defaultdict(CodeRegion)  # by their callers


def install() -> None:
    targets.MODULE_CALL.intercept(_call)
    targets.BACKWARD.intercept(_run_backward)
    training.around_steps.append(lambda _: _call)


def _call(proceed: Callable[..., Any], owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    thread = this_thread
    if thread.is_sealed or not dispatch.is_wanted() or has_compiled():
        return proceed(owner, *args, **kwargs)
    region = _regions.get(id(owner)) or _new_region(owner)
    if region.is_needed:
        region.is_sealed = False
        return proceed(owner, *args, **kwargs)
    around, step = thread.regions, policy.current.step
    thread.regions, thread.is_sealed = (*around, region), bool(region.is_sealed or _seal(region))
    try:
        if thread.is_sealed:
            dispatch.refresh()
            return proceed(owner, *args, **kwargs)
        result = proceed(owner, *args, **kwargs)
        _learn(region, result, step)
        return result
    finally:
        thread.regions, thread.is_sealed = around, False
        dispatch.refresh()


def _new_region(owner: Any) -> CodeRegion:
    region = _regions[id(owner)] = CodeRegion()
    weakref.finalize(owner, _regions.pop, id(owner), None).atexit = False
    return region


@guarded
def _learn(region: CodeRegion, result: Any, step: int) -> None:
    """A call that holds a whole training step, as an optimizer's with a closure does, stays in sight."""
    region.calls, region.step = region.calls + 1, step
    region.is_needed |= step != policy.current.step
    for tensor in tensors_in(result):
        shadow = table.get(tensor) if tensor.is_cuda and tensor.layout is torch.strided else None
        region.is_needed |= shadow is not None and (shadow.is_telling or tensor.numel() == 1)


@guarded
def _seal(region: CodeRegion) -> bool:
    """Seal the region if a step has passed since its last call, and nothing that tells something has outlived that."""
    is_repeated = region.calls >= _CALLS_WITHOUT_GRADIENTS and not torch.is_grad_enabled()
    if not region.calls or (region.step == policy.current.step and not is_repeated):
        return False
    made = [(address, shadow(), in_place) for address, shadow, in_place in region.made]
    left: list[tuple[Any, bool]] = [
        (shadow, in_place)
        for address, shadow, in_place in made
        if shadow is not None and table.shadows.get(address) is shadow and not has_expired(address)
    ]
    region.made.clear()
    if not all(in_place for _, in_place in left):
        return False
    for counter, _ in left:  # such as a batch norm's count of batches, which will now change unseen
        materialize(counter, is_asked_for=False)
        counter.synthetic, counter.regions = True, ()
    region.is_sealed = True
    return True


def _run_backward(proceed: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Gradients are never computed, so a backward pass needs the layer only if it reads what it makes."""
    if backward_pass() >= 0 or state.backward is not None or not dispatch.is_wanted() or has_compiled():
        return proceed(*args, **kwargs)
    callers = (each for each in sites.frames() if sites.is_user(each.f_code.co_filename))
    region = _backward_passes[tuple((id(each.f_code), each.f_lineno) for each in callers)]
    state.backward, region.is_sealed = region, region.calls > 0 and not region.is_needed
    dispatch.refresh()
    try:
        return proceed(*args, **kwargs)
    finally:
        region.calls += 1
        region.made.clear()
        synthetic.TrainingProgress.steps += region.is_sealed
        state.backward = None
        dispatch.refresh()
