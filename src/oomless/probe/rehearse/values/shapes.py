"""Kernels that read a count back from the card to size their result. The host computes it in their stead."""

from __future__ import annotations

from typing import Any, Callable

import torch

from . import capture, evidence, switch
from .cells import ELEMENT_LIMIT, covers, on_card, table
from .operators import Operator
from .reads import Reader, caller
from .steps import flatten, too_large
from .switch import HOST, on_host, state


def shape_from_values(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    reader, device = Reader(), args[0].device
    with on_host():
        operands = [reader.read(each) if on_card(each) else each for each in args]
        out = kwargs.pop("out", None)
        results = _ON_HOST.get(operator.name, operator.call)(*operands, **kwargs)
        scratch = _scratch(operator.name, args[0])
        placed = [_place(result, device, reader.invented, out) for result in flatten(results)]
        del scratch
    _note(reader, operator, placed[0].shape)
    return tuple(placed) if isinstance(results, tuple) else placed[0]


def coalesce(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """Merges a sparse tensor's duplicates. Invented indices are taken to have none."""
    reader, sparse = Reader(), args[0]
    with on_host():
        indices, values = reader.read(sparse._indices()), sparse._values()
        places = indices if reader.invented else indices.unique(dim=1)
        merged = values.new_empty(places.shape[1], *values.shape[1:])
        placed = _place(places.contiguous(), sparse.device, reader.invented, None)
        result = torch.ops.aten._sparse_coo_tensor_unsafe(placed, merged, sparse.shape, **_options(sparse))
    evidence.not_computed(operator.name, "sparse tensors are not computed")
    _note(reader, operator, merged.shape)
    return result._coalesced_(True)


def _options(sparse: Any) -> dict[str, Any]:
    return {"dtype": sparse.dtype, "layout": sparse.layout, "device": sparse.device}


def _note(reader: Reader, operator: Operator, shape: Any) -> None:
    if reader.invented and not (state.replaying or switch.is_paused()):
        evidence.note_shape(operator.name, shape, caller())


def make_on_host(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """Factories with a kernel of their own, which go to the card without passing the layer's key."""
    with on_host():
        return _place(operator.call(*args, **{**kwargs, "device": HOST}), kwargs["device"], False, None)


def _nonzero(mask: Any) -> Any:
    if mask.numel() > ELEMENT_LIMIT and not any(mask.stride()):
        count = mask.numel() if mask[(0,) * mask.dim()] else 0
        return torch.zeros((), dtype=torch.int64, device=HOST).expand(count, mask.dim())
    return mask.nonzero()


def _nms(boxes: Any, scores: Any, threshold: float) -> Any:
    kind = torch.float64 if boxes.dtype is torch.float64 else torch.float32  # the host's kernel has no half precision
    return torch.ops.torchvision.nms(boxes.to(kind), scores.to(kind), threshold)


_ON_HOST: dict[str, Callable[..., Any]] = {"aten::nonzero": _nonzero, "torchvision::nms": _nms}


def _scratch(name: str, operand: Any) -> Any:
    """The one large temporary of the kernel that was replaced: the bit matrix of overlaps, or the sorted copy."""
    if name == "torchvision::nms":
        return operand.new_empty(len(operand) * -(-len(operand) // 64), dtype=torch.int64)
    return operand.new_empty(operand.numel()) if "unique" in name else None


def _place(result: Any, device: Any, invented: bool, out: Any) -> Any:
    if out is not None:
        tensor = out.resize_(result.shape)
    elif result.dim() == 2 and not result.is_contiguous():  # CUDA's nonzero lays its result out by columns too
        tensor = torch.empty(result.shape[::-1], dtype=result.dtype, device=device).t()
    else:
        tensor = torch.empty(result.shape, dtype=result.dtype, device=device)
    if covers(tensor) and not too_large(tensor.numel()):
        capture.assign(tensor, result, invented)
    else:
        table.forget(tensor)
    return tensor
