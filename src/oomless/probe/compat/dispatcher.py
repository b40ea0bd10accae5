"""PyTorch's dispatcher: keys, kernels, schemas and weak references to storages. Only for torch 2.

The probe's kernels sit at a dispatch key that CUDA builds do not use, and a thread reaches them by including that key.
A TorchDispatchMode would be simpler, but under one PyTorch avoids in-place work and so allocates differently.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

import torch

from ..imports import when_imported
from .feature import Feature, have

_C = torch._C
# Below the Python key, so that tensor subclasses and modes have been unwrapped, and just above the CPU's and CUDA's.
KEY = "Vulkan"
_key = getattr(_C, "_parse_dispatch_key", None) or _C._dispatch_key_parse
_KEY = _key(KEY)
_libraries: dict[str, Any] = {}  # registrations last as long as these do

excluding = getattr(_C, "_ExcludeDispatchKeyGuard", None) or _C.ExcludeDispatchKeyGuard  # a context, for a key set
set_included: Callable[[bool], None] = functools.partial(_C._dispatch_tls_set_dispatch_key_included, _KEY)
set_excluded: Callable[[bool], None] = functools.partial(_C._dispatch_tls_set_dispatch_key_excluded, _KEY)
is_excluded: Callable[[], bool] = functools.partial(_C._dispatch_tls_is_dispatch_key_excluded, _KEY)
CAN_REDISPATCH = hasattr(torch._ops.OpOverload, "redispatch")  # and so a kernel can be given its keys
# The address of the C++ object of a tensor's storage.
address_of = getattr(_C, "_storage_address", lambda tensor: tensor.untyped_storage()._cdata)


def key_set(*names: str) -> Any:
    return functools.reduce(lambda first, second: first | second, (_C.DispatchKeySet(_key(name)) for name in names))


def keys_after(name: str) -> Any:
    return _C._dispatch_keyset_full_after(_key(name))


def forcing(included: Any, excluded: Any) -> Any:
    """A context in which the thread has exactly these key sets. Raises AttributeError before torch 2.2."""
    return _C._ForceDispatchKeyGuard(included, excluded)


def operator_names() -> list[str]:
    return _C._dispatch_get_all_op_names()


def has_kernel(full_name: str, *keys: str) -> bool:
    return any(_C._dispatch_has_kernel_for_dispatch_key(full_name, key) for key in keys)


def schema_text(name: str, overload: str) -> str:
    """The operator's schema. Raises RuntimeError for a kernel whose operator is not defined."""
    return str(_C._dispatch_find_schema_or_throw(name, overload).schema())


def arguments_of(overload: Any) -> list[Any]:
    return list(overload._schema.arguments)


def callable_of(overload: Any) -> Any:
    """The C++ function behind an overload, which is quicker to call."""
    return overload._op


def kernel_at(overload: Any, key: str) -> Any:
    """A function that runs the overload's kernel for one key."""
    return functools.partial(overload._op_dk, _key(key))


def implement(name: str, key: str, kernel: Callable[..., Any], with_keys: bool = False) -> None:
    """Register a kernel. `with_keys` makes the dispatch key set its first argument."""
    _library(name.partition("::")[0]).impl(name, _key(key), kernel, *([True] if with_keys else []))


def fall_through_by_default() -> None:
    _library("_").fallback_fallthrough(KEY)


def _library(namespace: str) -> Any:
    if namespace not in _libraries:
        _libraries[namespace] = _C._dispatch_library("IMPL", namespace, "")
    return _libraries[namespace]


def as_kernel(function: Callable[..., Any], subject: Any) -> Callable[..., Any]:
    """A kernel that calls `function(subject, args, kwargs)` out of sight of torch.compile and `__torch_function__`."""
    set_eval_frame, no_torch_function = _C._dynamo.eval_frame.set_eval_frame, _C.DisableTorchFunction

    def kernel(*args: Any, **kwargs: Any) -> Any:
        compiler = set_eval_frame(None)
        try:
            with no_torch_function():
                return function(subject, args, kwargs)
        finally:
            set_eval_frame(compiler)

    return kernel


def hide_kernels_from_compiler() -> None:
    when_imported("torch._dynamo.eval_frame", lambda module: module.skip_code(as_kernel(print, None).__code__))


def has_compiled() -> bool:
    """Whether torch.compile has traced a frame in this process."""
    return bool(getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0))


def hold_address(tensor: Any) -> None:
    """Keep the address of the tensor's storage from being reused, while its memory can still be freed."""
    tensor.untyped_storage()._weak_ref()  # it returns the same address


def has_expired(address: int) -> bool:
    return torch.UntypedStorage._expired(address)


def release_address(address: int) -> None:
    torch.UntypedStorage._free_weak_ref(address)


def element_size(dtype: Any) -> int:
    return int(torch._utils._element_size(dtype))


def sparse_parts(sparse: Any) -> tuple[Any, Any]:
    """The indices and values of a COO tensor, coalesced or not."""
    return sparse._indices(), sparse._values()


def mark_coalesced(sparse: Any) -> Any:
    return sparse._coalesced_(True)


def _self_test() -> bool:
    tensor, negate = torch.ones(1, device="cpu"), torch.ops.aten.neg.default
    with excluding(key_set(KEY)):
        excludes = is_excluded()
    runs = as_kernel(lambda _, args, __: kernel_at(negate, "CPU")(*args), None)(tensor).item() == -1
    address = address_of(tensor)
    hold_address(tensor)
    lived = not has_expired(address)
    del tensor
    expires = lived and has_expired(address)
    release_address(address)
    is_free = not has_kernel("aten::add.Tensor", KEY) and "Tensor" in schema_text("aten::neg", "")
    have(_C, "_dispatch_library", "_dispatch_get_all_op_names", "_current_graph_task_id")
    return excludes and not is_excluded() and runs and expires and is_free and len(arguments_of(negate)) == 1


FEATURE = Feature("the dispatcher", _self_test)
