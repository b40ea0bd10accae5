"""Values that DataParallel passes between GPUs. It calls NCCL directly, with no operator that the layer could see."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ...hooks import targets
from . import capture, dispatch
from .deferred import values_of
from .dispatch import interception_off, on_host, state
from .shadow import covers, view_of


def install() -> None:
    targets.BROADCAST.intercept(_broadcast)
    targets.BROADCAST_COALESCED.intercept(_broadcast_many)
    if state.exact:
        targets.NCCL_REDUCE.intercept(_reduce)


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
    if dense and copy.device != tensor.device and dispatch.refresh() and not view_of(tensor).synthetic:
        with interception_off():
            capture.note_copy(copy, tensor)


def _reduce(reduce: Callable[..., Any], inputs: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
    with on_host():
        views = [view_of(each) for each in inputs]
        total = sum(map(values_of, views))
    result = reduce(inputs, output, *args, **kwargs)
    if covers(output):
        capture.assign(output, total, any(view.synthetic for view in views))
    return result
