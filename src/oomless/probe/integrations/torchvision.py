"""torchvision."""

from __future__ import annotations

import posixpath
import sys
from types import FunctionType
from typing import Any
from urllib.parse import urlsplit

import torch

from ..inspect import sites
from ..sized_operators import SizeBounds, SizedOperator
from . import Integration

_MOST_BOXES = 2048


def _nms(boxes: Any, scores: Any, threshold: float) -> Any:
    if threshold >= 1:  # every box is kept, and the CPU's kernel would still compare each pair
        return scores.float().argsort(descending=True)
    kind = torch.float64 if boxes.dtype is torch.float64 else torch.float32  # the CPU's kernel has no half precision
    return torch.ops.torchvision.nms(boxes.to(kind), scores.to(kind), threshold)


def _some_boxes(boxes: Any, scores: Any, threshold: float) -> list[Any]:
    """The CPU compares each pair, and would take seconds for each picture."""
    return [boxes, scores, threshold] if threshold >= 1 else [boxes[:_MOST_BOXES], scores[:_MOST_BOXES], threshold]


def _overlaps(boxes: Any) -> Any:
    """Allocate the GPU kernel's matrix, which has a bit for each pair of boxes."""
    return boxes.new_empty(len(boxes) * -(-len(boxes) // 64), dtype=torch.int64)


def _weights_at(url: str) -> Any:
    """The weights of the classifier that a file such as resnet50-19c8e357.pth is named after.

    torchvision's own builders load them straight into a model, which tells their shapes for nothing.
    """
    name, models = posixpath.basename(url).partition("-")[0], sys.modules.get("torchvision.models")
    is_own = any("/torchvision/" in frame.f_code.co_filename for frame in sites.frames())
    build = getattr(models, name, None) if urlsplit(url).hostname == "download.pytorch.org" else None
    if is_own or not isinstance(build, FunctionType):
        return None
    with torch.random.fork_rng(devices=[]):
        return {key: each for key, each in build().state_dict().items() if not key.endswith("num_batches_tracked")}


_KEPT = SizeBounds(
    largest=lambda boxes, scores, _: [boxes, scores, 1.0],  # no overlap is above 1
    smallest=lambda boxes, scores, _: [boxes, scores, -1.0],
    share=lambda boxes, kept: len(kept) / len(boxes),
)

INTEGRATION = Integration(
    sized_operators={"torchvision::nms": SizedOperator(_nms, _overlaps, _KEPT, _some_boxes)},
    weights_by_url=_weights_at,
    operator_modules=("torchvision.extension",),
)
