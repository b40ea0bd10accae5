"""A causal language model's loss, with only a few rows of its logits in float32 at a time."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

_CHUNK_BYTES = 256 << 20


def _summed(logits: Any, labels: Any, ignored: int) -> Any:
    return functional.cross_entropy(logits.float(), labels, ignore_index=ignored, reduction="sum")


def _chunks(logits: Any) -> list[slice]:
    rows = max(_CHUNK_BYTES // (4 * logits.shape[1]), 1)
    return [slice(start, start + rows) for start in range(0, len(logits), rows)]


class _SummedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Any, labels: Any, ignored: int) -> Any:
        context.save_for_backward(logits, labels)
        context.ignored = ignored
        return torch.stack([_summed(logits[rows], labels[rows], ignored) for rows in _chunks(logits)]).sum()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        logits, labels = context.saved_tensors
        result = torch.empty_like(logits)
        for rows in _chunks(logits):
            chunk = logits[rows].detach().requires_grad_()
            with torch.enable_grad():
                loss = _summed(chunk, labels[rows], context.ignored)
            result[rows] = torch.autograd.grad(loss, chunk, gradients)[0]
        return result, None, None


def cross_entropy(logits: Any, labels: Any, ignored: int, divisor: Any = None) -> Any:
    """The sum over the tokens, over `divisor` or else over the number of them that are not ignored."""
    labels = labels.reshape(-1).to(logits.device)
    total = _SummedCrossEntropy.apply(logits.reshape(-1, logits.shape[-1]), labels, ignored)
    divisor = (labels != ignored).sum() if divisor is None else divisor
    return total / (divisor.to(total.device) if torch.is_tensor(divisor) else divisor)
