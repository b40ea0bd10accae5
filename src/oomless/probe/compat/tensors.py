"""The inside of tensors and their storages, in every supported release of torch."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import _pytree

from .feature import Feature, have

no_torch_function = torch._C.DisableTorchFunction
no_subclass_overrides = getattr(torch._C, "DisableTorchFunctionSubclass", no_torch_function)
tree_map = _pytree.tree_map


def version(tensor: Any) -> int:
    """How often it has been changed in place."""
    return 0 if tensor.is_inference() else tensor._version


def base_of(tensor: Any) -> Any:
    """The tensor that it is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def local_shard(tensor: Any) -> Any:
    """This rank's part of a DTensor, or any other tensor itself."""
    return tensor._local_tensor if hasattr(type(tensor), "_local_tensor") else vars(tensor).get("_local_tensor", tensor)


def has_one_user(tensor: Any) -> bool:
    """Whether nothing in C++ refers to it. False where torch is too old to tell."""
    return hasattr(tensor, "_use_count") and tensor._use_count() == 1


def untyped(storage: Any) -> Any:
    return storage._untyped() if hasattr(storage, "_untyped") else storage


def storage_of(tensor: Any) -> Any:
    return tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()._untyped()


def tensor_over(storage: Any, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    if not hasattr(torch.Tensor, "untyped_storage"):  # before torch 2
        typed = getattr(torch.storage, "TypedStorage", None) or torch.storage._TypedStorage
        storage = typed(wrap_storage=storage, dtype=dtype)
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)


def bytes_of(storage: Any) -> Any:
    return tensor_over(storage, torch.uint8, 0, (storage.nbytes(),), (1,))


def wrapper_like(kind: type, like: Any, device: Any) -> Any:
    """A tensor of the subclass `kind` that has no storage, and says that it is on `device`."""
    return torch.Tensor._make_wrapper_subclass(
        kind, like.shape, strides=like.stride(), storage_offset=like.storage_offset(), dtype=like.dtype, device=device
    )


def as_subclass(kind: type, tensor: Any, requires_grad: bool) -> Any:
    return torch.Tensor._make_subclass(kind, tensor, requires_grad)


def _self_test() -> bool:
    tensor = torch.zeros(2, dtype=torch.int16, device="cpu")
    view, before = tensor[1:], version(tensor)
    view.fill_(257)
    seen = base_of(view) is tensor and version(tensor) > before and bytes_of(storage_of(view)).tolist() == [0, 0, 1, 1]
    return seen and have(torch.Tensor, "_make_wrapper_subclass", "_make_subclass")


FEATURE = Feature("tensors' internals", _self_test)
