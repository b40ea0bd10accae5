"""torchvision."""

from __future__ import annotations

from typing import Any

import torch

from ..sized_operators import SizeBounds, SizedOperator
from . import Integration


def _nms(boxes: Any, scores: Any, threshold: float) -> Any:
    if threshold >= 1:  # every box is kept, and the CPU's kernel would still compare each pair
        return scores.float().argsort(descending=True)
    kind = torch.float64 if boxes.dtype is torch.float64 else torch.float32  # the CPU's kernel has no half precision
    return torch.ops.torchvision.nms(boxes.to(kind), scores.to(kind), threshold)


def _overlaps(boxes: Any) -> Any:
    """Allocate the GPU kernel's matrix, which has a bit for each pair of boxes."""
    return boxes.new_empty(len(boxes) * -(-len(boxes) // 64), dtype=torch.int64)


_KEPT = SizeBounds(
    largest=lambda boxes, scores, _: [boxes, scores, 1.0],  # no overlap is above 1
    smallest=lambda boxes, scores, _: [boxes, scores, -1.0],
    share=lambda boxes, kept: len(kept) / len(boxes),
)

INTEGRATION = Integration(
    sized_operators={"torchvision::nms": SizedOperator(_nms, _overlaps, _KEPT)},
    operator_modules=("torchvision.extension",),
)
