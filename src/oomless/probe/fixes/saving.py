"""Takes over the tensors that autograd saves for backward."""

from __future__ import annotations

import threading
from typing import Any, Callable, Protocol

import torch
from torch.autograd.graph import saved_tensors_hooks

from ..patch import around


class Saved(Protocol):
    def get(self) -> Any: ...


class Kept:
    """A tensor that stays where it is. Hooks switch off autograd's check for changes in place, so it is made here."""

    def __init__(self, tensor: Any) -> None:
        # An output would refer to its own node, in a cycle that the collector cannot see.
        self.tensor = tensor if tensor.grad_fn is None else tensor.detach()
        self._version = version(tensor)

    def has_changed(self) -> bool:
        return version(self.tensor) != self._version

    def get(self) -> Any:
        if self.has_changed():
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation: "
                f"{list(self.tensor.shape)} is at version {version(self.tensor)}; expected version {self._version}."
            )
        return self.tensor


def version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else tensor._version


def is_ordinary(tensor: Any) -> bool:
    """Whether its storage, shape and strides say all about it."""
    special = tensor.is_quantized or getattr(tensor, "is_nested", False) or tensor.is_conj() or tensor.is_neg()
    return type(tensor) is torch.Tensor and tensor.layout == torch.strided and not special


def storage_of(tensor: Any) -> Any:
    return tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()._untyped()


def view_of(storage: Any, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    if not hasattr(torch.Tensor, "untyped_storage"):  # before torch 2
        typed = getattr(torch.storage, "TypedStorage", None) or torch.storage._TypedStorage
        storage = typed(wrap_storage=storage, dtype=dtype)
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)


def bytes_of(storage: Any) -> Any:
    return view_of(storage, torch.uint8, 0, (storage.nbytes(),), (1,))


class Layout:
    """Where a tensor lies in its storage. Kernels are chosen by strides and alignment, so both are kept."""

    def __init__(self, tensor: Any) -> None:
        self._parts = (tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())

    def over(self, data: Any) -> Any:
        return view_of(storage_of(data), *self._parts)


class saving(saved_tensors_hooks):
    """Within it, autograd stores `pack(tensor)` in place of each tensor."""

    def __init__(self, pack: Callable[[Any], Saved]) -> None:
        super().__init__(pack, lambda saved: saved.get())


class _Others(threading.local):
    hooks = 0


_others = _Others()


def install() -> None:
    around(saved_tensors_hooks, "__enter__", _counting(+1))
    around(saved_tensors_hooks, "__exit__", _counting(-1))


def _counting(step: int) -> Callable[..., Any]:
    def call(original: Callable[..., Any], hooks: Any, *args: Any) -> Any:
        result = original(hooks, *args)
        _others.hooks += 0 if isinstance(hooks, saving) else step
        return result

    return call


def is_taken() -> bool:
    """Whether the job handles saved tensors itself here, as torch.utils.checkpoint and torch.func do."""
    return _others.hooks > 0 or not getattr(torch._C._autograd, "_saved_tensors_hooks_is_enabled", lambda: True)()
