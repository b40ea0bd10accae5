"""Plausible values for what was not computed.

They depend only on a tensor's type and place, so that a checkpointed block sees the same ones when it runs again.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from .dispatch import HOST
from .shadow import ELEMENT_LIMIT, ShadowView

_PERIOD = 65521  # a prime, so that rows of any width differ
_LOW, _HIGH = 0.05, 0.95  # valid as a probability, and safe to divide by or take the logarithm of
_BYTE = 0x3C  # small and positive in every floating type, for storages that are copied as bytes
_HALFWAY_STEPS = 200
_PASSING = 32


class TrainingProgress:
    """How far training has come.

    Synthetic losses fall and synthetic accuracy rises with each backward pass, as early stopping expects.
    """

    steps = 0

    @classmethod
    def remaining(cls) -> float:
        return float((_HALFWAY_STEPS / (_HALFWAY_STEPS + cls.steps)) ** 0.5)


def constant(dtype: Any) -> Any:
    """One element. An integer is 1: a valid class, and a count that can be divided by."""
    if dtype.is_floating_point or dtype.is_complex:
        return torch.tensor(0.6, device=HOST).to(dtype)
    return torch.tensor({torch.bool: 0, torch.uint8: _BYTE}.get(dtype, 1), dtype=dtype, device=HOST)


@functools.lru_cache(maxsize=None)
def _tile(dtype: Any) -> Any:
    if not (dtype.is_floating_point or dtype.is_complex or dtype is torch.bool):
        return constant(dtype).repeat(_PERIOD)
    noise = torch.rand(_PERIOD, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device=HOST)
    noise[0] = 0.6
    return noise < 0.5 if dtype is torch.bool else (_LOW + (_HIGH - _LOW) * noise).to(dtype)


def flat(dtype: Any, count: int, start: int = 0) -> Any:
    """A fresh tensor of `count` elements."""
    tile, start = _tile(dtype), start % _PERIOD
    if start + count <= _PERIOD:
        return tile[start : start + count].clone()
    return tile.repeat(-(-(start + count) // _PERIOD))[start : start + count]


def values_for(view: ShadowView) -> Any:
    """Synthetic values for a view, for reading only: a large result is one element, expanded."""
    if view.numel == 0:
        return torch.empty(view.shape, dtype=view.dtype, device=HOST)
    if view.numel > ELEMENT_LIMIT:
        return constant(view.dtype).expand(view.shape)
    if view.extent > max(4 * view.numel, _PERIOD):
        return flat(view.dtype, view.numel, view.offset).view(view.shape)
    return flat(view.dtype, view.extent, view.offset).as_strided(view.shape, view.stride)


def make_finite(values: Any, keep_infinite: bool) -> None:
    """Replace NaNs and infinities in place.

    Synthetic operands can leave a function's domain. The program must not take that for divergence.
    """
    if values.dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64):
        limit = float("inf") if keep_infinite else 1.0
        values.nan_to_num_(0.6, limit, -limit)


def losses(shape: Any) -> Any:
    return flat(torch.float32, shape.numel()).view(shape) * TrainingProgress.remaining()


def matches(shape: Any, labels: ShadowView) -> Any:
    """Which synthetic predictions equal their labels. Where several guesses share a label, only the first can."""
    strides = (0,) * (len(shape) - len(labels.shape)) + tuple(
        stride if size > 1 else 0 for size, stride in zip(labels.shape, labels.stride)
    )
    result = torch.zeros(shape, dtype=torch.bool, device=HOST)
    first = result[tuple(slice(None) if stride else slice(1) for stride in strides)]
    right = max(1, round(first.numel() * (1 - _HIGH * TrainingProgress.remaining())))
    first.copy_((torch.arange(first.numel(), device=HOST) < right).view(first.shape))
    return result


def best_tokens(rows: int, picks: int, options: int, results: int) -> list[Any]:
    """Distinct indices for each row, after their falling scores if the operator has two results."""
    indices = (torch.arange(1, rows + 1, device=HOST)[:, None] * _PERIOD + torch.arange(picks, device=HOST)) % options
    scores = torch.linspace(_HIGH, _LOW, picks + 2, device=HOST)[1:-1].repeat(rows, 1)
    return [scores, indices][-results:]


def few_pass(count: int, outcome: bool) -> Any:
    """A flat mask that has the outcome at a few evenly spread places."""
    mask = torch.full((count,), not outcome, dtype=torch.bool, device=HOST)
    mask[:: count // _PASSING + 1] = outcome
    return mask
