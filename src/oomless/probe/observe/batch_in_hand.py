"""Tells which batch the model is working on. A job that prefetches or accumulates has fetched later ones already."""

from __future__ import annotations

import collections
import copy
import math
import os
from types import FrameType
from typing import Any

import torch

from ..compat.tensors import no_torch_function
from ..compat.variables import READING, local_variables
from ..events.gpu import BatchInfo
from ..guard import guarded
from ..hooks import signals
from ..hooks.epochs import LoaderEpoch
from ..inspect import sites
from ..inspect.sizes import tensors_in
from . import Options, phases

_AHEAD = 2  # the batches that a job may have fetched before the step that precedes their use
_fetched: collections.deque[LoaderEpoch] = collections.deque(maxlen=256)  # as each stood when it gave a batch

NEEDS = (READING,)


def install(options: Options) -> None:
    signals.batch_fetched.connect(lambda epoch, _: _fetched.append(copy.copy(epoch)))
    signals.step_done.connect(_forget_used)
    os.register_at_fork(after_in_child=_fetched.clear)


def _forget_used(_optimizer: Any) -> None:
    while len(_fetched) > _AHEAD:
        _fetched.popleft()


def at(frame: FrameType | None) -> BatchInfo | None:
    """The batch of a thread that is stopped at `frame`."""
    epoch = (_by_shape(frame) if frame and _fetched else None) or phases.latest_epoch()
    return epoch.latest_batch() if epoch else None


@guarded
def _by_shape(frame: FrameType) -> LoaderEpoch | None:
    """The innermost function that holds a tensor in the shape of just one recent batch tells."""
    latest = _fetched[-1]
    recent = {
        max(map(tuple, each.shapes), key=math.prod): each
        for each in _fetched
        if each.loader is latest.loader and each.shapes
    }
    if len(recent) < 2:
        return None
    with no_torch_function():
        for caller in sites.frames(frame):
            values = list(local_variables(caller).values()) if caller.f_code.co_name != "<module>" else []
            plain = [value for value in values if isinstance(value, (torch.Tensor, dict, tuple))]
            shapes = {tuple(each.shape) for value in plain for each in tensors_in(value, 1) if _is_on_gpu(each)}
            if len(held := shapes & recent.keys()) == 1:
                return recent[held.pop()]
    return None


def _is_on_gpu(tensor: Any) -> bool:
    return tensor.is_cuda and not getattr(tensor, "is_nested", False)
