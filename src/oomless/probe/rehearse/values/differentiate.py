"""Backward passes on the host, by running the forward pass again under autograd."""

from __future__ import annotations

from typing import Any, Callable

import torch

from ...compat.dispatcher import KEY, forcing, key_set

_INCLUDED = key_set("BackendSelect", "ADInplaceOrView")
_EXCLUDED = key_set(KEY, "AutocastCPU", "AutocastCUDA")


def gradients(forward: Callable[..., Any], operands: list[Any], output_gradients: list[Any]) -> list[Any]:
    """Return each operand's gradient. It runs inside a kernel, where autograd is otherwise off.

    None stands for an absent operand or gradient.
    """
    own_hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)  # not the job's
    with forcing(_INCLUDED, _EXCLUDED), torch.enable_grad(), own_hooks:
        leaves = [None if operand is None else operand.clone().requires_grad_() for operand in operands]
        pairs = [pair for pair in zip(forward(*leaves), output_gradients) if pair[1] is not None]
        present = [leaf for leaf in leaves if leaf is not None]
        found = iter(
            torch.autograd.grad([pair[0] for pair in pairs], present, [pair[1] for pair in pairs], allow_unused=True)
        )
        return [None if leaf is None else _or_zeros(next(found), leaf) for leaf in leaves]


def _or_zeros(gradient: Any, leaf: Any) -> Any:
    return torch.zeros_like(leaf) if gradient is None else gradient
