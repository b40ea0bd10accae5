"""Registers the layer's kernels with PyTorch's dispatcher."""

from __future__ import annotations

import warnings
from typing import Any, Callable

import torch

from ...compat import dispatcher
from ...compat.dispatcher import KEY, as_kernel, has_kernel
from ...hooks import targets
from ...sized_operators import SIZED_OPERATORS
from . import capture, collectives, copies, data_parallel, reads, shapes
from .dispatch import state
from .operators import Operator, makes_values

_REPLACED: dict[str, Callable[..., Any]] = {
    "aten::copy_": copies.copy,
    "aten::_local_scalar_dense": reads.answer,
    "aten::equal": reads.answer,
    "aten::all": reads.hold_for_all,
    "aten::tril_indices": shapes.make_on_host,
    "aten::triu_indices": shapes.make_on_host,
    "aten::_linalg_check_errors": reads.check_solver,
}
_REPLACED_UNLESS_EXACT: dict[str, Callable[..., Any]] = {
    "aten::_amp_foreach_non_finite_check_and_unscale_": reads.find_no_overflow,
    "aten::_amp_update_scale_": reads.keep_scale,
}
_COMPOSITE = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")

_seen: set[str] = set()


def register_all() -> None:
    _REPLACED.update(dict.fromkeys(SIZED_OPERATORS, shapes.shape_from_values))
    if not state.exact:
        _REPLACED.update(_REPLACED_UNLESS_EXACT)
    dispatcher.fall_through_by_default()
    register_new()
    _replace("SparseCUDA", "aten::_coalesce", shapes.coalesce)
    data_parallel.install()
    targets.LOAD_LIBRARY.intercept(_load_library)
    targets.LIBRARY_IMPL.intercept(_implement)
    targets.SHARE_STORAGE.intercept(collectives.share)
    targets.OPEN_SHARED_STORAGE.intercept(collectives.open_shared)


def register_new() -> None:
    for name in dispatcher.operator_names():
        if name not in _seen:
            _register(name)


def _replace(key: str, name: str, function: Callable[..., Any]) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being replaced
        dispatcher.implement(name, key, as_kernel(function, Operator(name)))


def _register(name: str) -> None:
    if name in _REPLACED:
        _replace("CUDA", name, _REPLACED[name])
        _pass(name)
    elif collectives.carries_values(name):
        _pass(name)  # every thread includes BackendSelect, at all times
        kernel = as_kernel(collectives.exchange, Operator(name))
        dispatcher.implement(name, "BackendSelect", kernel, with_keys=dispatcher.CAN_REDISPATCH)
    elif makes_values(name):
        _seen.add(name)
        dispatcher.implement(name, KEY, as_kernel(capture.run, Operator(name)))
    else:
        _pass(name)


def _pass(name: str) -> None:
    """Let an operator fall through the layer's key.

    A composite kernel serves the layer's key too, and would hide the kernel that a device has of its own.
    """
    _seen.add(name)
    if name in _REPLACED or (has_kernel(name, "CPU", "CUDA", "Meta") and has_kernel(name, *_COMPOSITE)):
        dispatcher.implement(name, KEY, torch.library.fallthrough_kernel)


def _load_library(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = load(*args, **kwargs)
    register_new()
    return result


def _implement(implement: Callable[..., Any], library: Any, op_name: Any, *args: Any, **kwargs: Any) -> Any:
    """Register a Python kernel, and let it fall through the layer.

    An operator written in Python needs no kernel of the layer's, which sees the operators that it calls.
    """
    result = implement(library, op_name, *args, **kwargs)
    name = op_name if isinstance(op_name, str) else op_name.name()
    name = name if "::" in name else f"{library.ns}::{name}"
    if not has_kernel(name, KEY):
        _pass(name)
    return result
