"""Spares the host the time of drawing large weights at random, whose values never reach a virtual GPU."""

from __future__ import annotations

from typing import Any

import torch

from ..hooks import targets
from ..hooks.patch import Interceptor
from ..settings import Settings

_LARGE = 1 << 19  # elements
_DRAWN = 1 << 14


def install(settings: Settings) -> None:
    if settings.values == "small":
        for target in targets.RANDOM_INITIALISERS:
            target.intercept(_initialise)


def _initialise(proceed: Interceptor, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Draw the first rows, and repeat them. Every page is still written, so the host's memory is the real run's."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    if not is_plain or tensor.device.type != "cpu" or tensor.numel() < _LARGE or not tensor.is_contiguous():
        return proceed(tensor, *args, **kwargs)
    rows, whole = max(_DRAWN // tensor[0].numel(), 1), tensor.detach()
    if len(whole) < 2 * rows:
        return proceed(tensor, *args, **kwargs)
    proceed(whole[:rows], *args, **kwargs)
    rest = len(whole) % rows
    whole[rows : len(whole) - rest].view(-1, *whole[:rows].shape).copy_(whole[:rows])
    whole[len(whole) - rest :].copy_(whole[:rest])
    return tensor
