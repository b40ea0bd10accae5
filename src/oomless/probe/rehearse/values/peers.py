"""Values that DataParallel passes between cards. It calls NCCL directly, with no operator that the layer could see."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ...patch import around
from . import capture, switch
from .cells import covers, ref_to
from .steps import values_of
from .switch import beneath, on_host, state


def install() -> None:
    around(torch._C, "_broadcast", _broadcast)
    around(torch._C, "_broadcast_coalesced", _broadcast_many)
    if state.exact and hasattr(torch._C, "_nccl_reduce"):
        around(torch._C, "_nccl_reduce", _reduce)


def _broadcast(broadcast: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    copies = broadcast(tensor, *args, **kwargs)
    for copy in copies:
        _note_copy(copy, tensor)
    return copies


def _broadcast_many(broadcast: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
    replicas = broadcast(tensors, *args, **kwargs)
    for replica in replicas[1:]:
        for copy, tensor in zip(replica, tensors):
            _note_copy(copy, tensor)
    return replicas


def _note_copy(copy: Any, tensor: Any) -> None:
    dense = tensor.is_cuda and tensor.layout is torch.strided
    if dense and copy.device != tensor.device and switch.refresh() and not ref_to(tensor).invented:
        with beneath():
            capture.note_copy(copy, tensor)


def _reduce(reduce: Callable[..., Any], inputs: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
    with on_host():
        refs = [ref_to(each) for each in inputs]
        total = sum(map(values_of, refs))
    result = reduce(inputs, output, *args, **kwargs)
    if covers(output):
        capture.assign(output, total, any(ref.invented for ref in refs))
    return result
