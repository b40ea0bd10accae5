"""Registers the layer's kernels with PyTorch's dispatcher."""

from __future__ import annotations

import warnings
from typing import Any, Callable

import torch

from ...imports import when_imported
from ...patch import around
from . import capture, collectives, copies, evidence, peers, reads, shapes
from .operators import Operator, has_kernel, makes_values
from .switch import KEY, KEY_NAME, as_kernel, state

_SHAPED = (
    "aten::nonzero",
    "aten::nonzero.out",
    "aten::_unique",
    "aten::_unique2",
    "aten::unique_dim",
    "aten::unique_consecutive",
    "aten::unique_dim_consecutive",
    "aten::bincount",
    "aten::repeat_interleave.Tensor",
    "torchvision::nms",
)
_REPLACED: dict[str, Callable[..., Any]] = {
    "aten::copy_": copies.copy,
    "aten::_local_scalar_dense": reads.answer,
    "aten::equal": reads.answer,
    "aten::all": reads.hold_for_all,
    "aten::tril_indices": shapes.make_on_host,
    "aten::triu_indices": shapes.make_on_host,
    "aten::_linalg_check_errors": reads.check_solver,
    **dict.fromkeys(_SHAPED, shapes.shape_from_values),
}
_REPLACED_UNLESS_EXACT: dict[str, Callable[..., Any]] = {
    "aten::_amp_foreach_non_finite_check_and_unscale_": reads.find_no_overflow,
    "aten::_amp_update_scale_": reads.keep_scale,
}
_COMPOSITE = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")

_seen: set[str] = set()
_libraries: dict[str, Any] = {}  # registrations last as long as these do


def register_all() -> None:
    if not state.exact:
        _REPLACED.update(_REPLACED_UNLESS_EXACT)
    _library("_").fallback_fallthrough(KEY_NAME)
    _register_new()
    _replace("SparseCUDA", "aten::_coalesce", shapes.coalesce)
    peers.install()
    around(torch.ops, "load_library", _load_library)
    around(torch.library.Library, "impl", _implement)
    around(torch.UntypedStorage, "_share_cuda_", collectives.share)
    around(torch.UntypedStorage, "_new_shared_cuda", collectives.open_shared)
    when_imported("triton.compiler.compiler", _watch_triton)
    when_imported("torchvision.extension", lambda _: _register_new())


def _library(namespace: str) -> Any:
    if namespace not in _libraries:
        _libraries[namespace] = torch._C._dispatch_library("IMPL", namespace, "")
    return _libraries[namespace]


def _register_new() -> None:
    for name in torch._C._dispatch_get_all_op_names():
        if name not in _seen:
            _register(name)


def _replace(key: str, name: str, function: Callable[..., Any]) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being replaced
        _implement_at(torch._C._parse_dispatch_key(key), name, as_kernel(function, Operator(name)))


def _register(name: str) -> None:
    if name in _REPLACED:
        _replace("CUDA", name, _REPLACED[name])
        _pass(name)
    elif collectives.carries_values(name) and hasattr(torch._ops.OpOverload, "redispatch"):
        _pass(name)  # every thread includes BackendSelect, at all times
        _library("c10d").impl(
            name, torch._C.DispatchKey.BackendSelect, as_kernel(collectives.exchange, Operator(name)), True
        )
    elif makes_values(name):
        _seen.add(name)
        _implement_at(KEY, name, as_kernel(capture.run, Operator(name)))
    else:
        _pass(name)


def _pass(name: str) -> None:
    """A composite kernel serves the layer's key too, and would hide the kernel that a device has of its own."""
    _seen.add(name)
    if name in _REPLACED or (has_kernel(name, "CPU", "CUDA", "Meta") and has_kernel(name, *_COMPOSITE)):
        _implement_at(KEY, name, torch.library.fallthrough_kernel)


def _implement_at(key: Any, name: str, kernel: Callable[..., Any]) -> None:
    _library(name.partition("::")[0]).impl(name, key, kernel)


def _watch_triton(compiler: Any) -> None:
    def note_kernel(build: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        evidence.not_computed("Triton's kernels", "they have no version for the host")
        return build(*args, **kwargs)

    around(compiler.CompiledKernel, "__init__", note_kernel)


def _load_library(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = load(*args, **kwargs)
    _register_new()
    return result


def _implement(implement: Callable[..., Any], library: Any, op_name: Any, *args: Any, **kwargs: Any) -> Any:
    """An operator written in Python needs no kernel of the layer's, which sees the operators that it calls."""
    result = implement(library, op_name, *args, **kwargs)
    name = op_name if isinstance(op_name, str) else op_name.name()
    name = name if "::" in name else f"{library.ns}::{name}"
    if not has_kernel(name, KEY_NAME):
        _pass(name)
    return result
