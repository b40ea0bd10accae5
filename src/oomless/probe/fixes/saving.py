"""Takes over the tensors that autograd saves for backward."""

from __future__ import annotations

import threading
from typing import Any, Callable, Protocol

import torch
from torch.autograd.graph import saved_tensors_hooks

from ..compat.autograd import allows_saved_tensors_hooks
from ..compat.tensors import storage_of, tensor_over, version
from ..hooks import targets


class Saved(Protocol):
    def get(self) -> Any: ...


class SavedTensor:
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


def is_ordinary(tensor: Any) -> bool:
    """Whether its storage, shape and strides say all about it."""
    special = tensor.is_quantized or getattr(tensor, "is_nested", False) or tensor.is_conj() or tensor.is_neg()
    return type(tensor) is torch.Tensor and tensor.layout == torch.strided and not special


class TensorLayout:
    """Where a tensor lies in its storage. Kernels are chosen by strides and alignment, so both are kept."""

    def __init__(self, tensor: Any) -> None:
        self._parts = (tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())

    def over(self, data: Any) -> Any:
        return tensor_over(storage_of(data), *self._parts)


class saving(saved_tensors_hooks):
    """Within it, autograd stores `pack(tensor)` in place of each tensor."""

    def __init__(self, pack: Callable[[Any], Saved]) -> None:
        super().__init__(pack, lambda saved: saved.get())


class _Others(threading.local):
    hooks = 0


_others = _Others()


def install() -> None:
    targets.SAVED_TENSORS_HOOKS_ENTER.intercept(_counting(+1))
    targets.SAVED_TENSORS_HOOKS_EXIT.intercept(_counting(-1))


def _counting(step: int) -> Callable[..., Any]:
    def call(original: Callable[..., Any], hooks: Any, *args: Any) -> Any:
        result = original(hooks, *args)
        _others.hooks += 0 if isinstance(hooks, saving) else step
        return result

    return call


def is_taken() -> bool:
    """Whether the job handles saved tensors itself here, as torch.utils.checkpoint and torch.func do."""
    return _others.hooks > 0 or not allows_saved_tensors_hooks()
