"""Keeps CUDA tensors that a dataset holds from opening a context in each spawned worker.

A worker gets a placeholder with the tensor's shape and type. Computing on a CPU copy might round differently, so any
use of its values raises.
"""

from __future__ import annotations

import threading
from typing import Any, Callable

import torch

from ..compat import stdlib, tensors
from ..hooks import targets
from ..settings import Settings
from ..shared.region import is_starting_process
from .outcomes import applied, failure

FIX = "keep_cuda_out_of_workers"
_PROPERTIES = ("shape", "dtype", "ndim", "requires_grad")
_METHODS = ("size", "dim", "numel", "element_size", "is_floating_point", "__len__", "__hash__")


class Withheld(torch.Tensor):
    real_device: Any

    def __repr__(self) -> str:
        return f"<tensor of shape {list(self.shape)} on {self.real_device}, kept out of this worker by oomless>"

    def __deepcopy__(self, memo: Any) -> Withheld:
        return self

    @classmethod
    def __torch_function__(cls, function: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        asked = getattr(function.__self__, "__name__", "") if name == "__get__" else name
        if asked in ("device", "is_cuda"):
            return args[0].real_device if asked == "device" else True
        if asked not in (*_PROPERTIES, *_METHODS):
            raise failure(FIX, "the dataset", f"a worker uses one of its CUDA tensors (`{asked}`)")
        with tensors.no_torch_function():
            return function(*args, **(kwargs or {}))


def _withheld(shape: Any, dtype: Any, device: Any, requires_grad: bool) -> Withheld:
    placeholder = tensors.as_subclass(Withheld, torch.empty(shape, dtype=dtype, device="meta"), requires_grad)
    placeholder.real_device = device
    return placeholder


NEEDS = (stdlib.REDUCERS, tensors.FEATURE)


def install(plan: dict[str, Any], settings: Settings) -> None:
    targets.START_WORKERS.intercept(_start_workers)


def _start_workers(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    reducers = stdlib.process_reducers()
    usual = {kind: reducers[kind] for kind in (torch.Tensor, torch.nn.Parameter)}
    thread, sizes = threading.current_thread(), {}

    def reduce(tensor: Any) -> Any:
        if not (tensor.is_cuda and is_starting_process() and threading.current_thread() is thread):
            return usual[type(tensor)](tensor)
        sizes[id(tensor)] = tensor.numel() * tensor.element_size()
        return _withheld, (tuple(tensor.shape), tensor.dtype, tensor.device, tensor.requires_grad)

    reducers.update(dict.fromkeys(usual, reduce))
    try:
        original(*args, **kwargs)
    finally:
        reducers.update(usual)
    if sizes:
        applied(FIX, "", sum(sizes.values()), f"{len(sizes):,} tensors")
