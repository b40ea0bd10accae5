"""Kernels that read a count back from the GPU to size their result. The host computes it in their stead."""

from __future__ import annotations

from typing import Any

import torch

from ...compat.dispatcher import mark_coalesced, sparse_parts
from ...sized_operators import SIZED_OPERATORS, SizeBounds, SizedOperator
from . import capture, dispatch, policy, size_events, taint_events
from .deferred import flatten, too_large
from .dispatch import HOST, on_host, state
from .operators import Operator
from .origins import UNBOUNDED
from .reads import ValueReader, caller
from .shadow import ELEMENT_LIMIT, covers, on_gpu, table, view_of
from .steering import FEWEST, Steered, mask_of

aten = torch.ops.aten


def shape_from_values(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    reader, device = ValueReader(sizes=True), args[0].device
    with on_host():
        sized = SIZED_OPERATORS[operator.full_name]
        is_thinned = bool(sized.thinned) and not state.exact and capture.is_much_junk(view_of(args[0]))
        operands = [reader.read(each, is_thinned) if on_gpu(each) else each for each in args]
        out = kwargs.pop("out", None)
        is_open = bool(reader.origin & UNBOUNDED if sized.counts_values else reader.origin)
        if is_open and not reader.is_steered:
            operands = policy.current.operands(sized, operands)
        given = sized.thinned(*operands) if is_thinned and sized.thinned else operands
        results = (sized.on_cpu or operator.call)(*given, **kwargs)
        scratch = sized.scratch and sized.scratch(args[0])
        if is_open and not state.replaying:  # before the result is allocated, which may be what runs out
            size_events.note_size(sized, operands, flatten(results)[0], reader.origin, caller())
        placed = [_place(result, device, reader.synthetic, out) for result in flatten(results)]
        del scratch
    for shadow in filter(None, map(table.get, placed)):
        shadow.origin = reader.origin if sized.counts_values else 0
        shadow.steered = Steered(True, None, None) if sized.counts_values and reader.is_steered else None
    _note(reader, operator, placed[0].shape)
    return tuple(placed) if isinstance(results, tuple) else placed[0]


def coalesce(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """Merges a sparse tensor's duplicates. Synthetic indices are taken to have none."""
    reader, sparse = ValueReader(), args[0]
    with on_host():
        indices, values = sparse_parts(sparse)
        indices = reader.read(indices)
        places = indices if reader.synthetic else indices.unique(dim=1)
        merged = values.new_empty(places.shape[1], *values.shape[1:])
        placed = _place(places.contiguous(), sparse.device, reader.synthetic, None)
        result = aten._sparse_coo_tensor_unsafe(placed, merged, sparse.shape, **_options(sparse))
    taint_events.not_computed(operator.name, "sparse tensors are not computed")
    _note(reader, operator, merged.shape)
    return mark_coalesced(result)


def _options(sparse: Any) -> dict[str, Any]:
    return {"dtype": sparse.dtype, "layout": sparse.layout, "device": sparse.device}


def _note(reader: ValueReader, operator: Operator, shape: Any) -> None:
    if reader.synthetic and not (state.replaying or dispatch.is_paused()):
        taint_events.note_shape(operator.name, shape, caller())


def make_on_host(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """Factories with a kernel of their own, which go to the GPU without passing the layer's key."""
    with on_host():
        return _place(operator.call(*args, **{**kwargs, "device": HOST}), kwargs["device"], False, None)


def _nonzero(mask: Any) -> Any:
    if mask.numel() > ELEMENT_LIMIT and not any(mask.stride()):
        count = mask.numel() if mask[(0,) * mask.dim()] else 0
        return torch.zeros((), dtype=torch.int64, device=HOST).expand(count, mask.dim())
    return mask.nonzero()


def _all_true(mask: Any) -> list[Any]:
    return [mask_of(1, True).view(()).expand(mask.shape)]


def _few_true(mask: Any) -> list[Any]:
    return [mask_of(mask.numel(), False, FEWEST).view(mask.shape)]


def _all_distinct(values: Any, *options: Any) -> list[Any]:
    return [torch.arange(values.numel(), device=HOST).view(values.shape).to(values.dtype), *options]


def _all_alike(values: Any, *options: Any) -> list[Any]:
    return [torch.zeros(values.shape, dtype=values.dtype, device=HOST), *options]


_UNIQUE = ("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive")
_DISTINCT = SizedOperator(
    scratch=lambda values: values.new_empty(values.numel()),  # the sorted copy
    bounds=SizeBounds(_all_distinct, _all_alike, lambda values, result: result.numel() / values.numel()),
    counts_values=True,
)
_SELECTED = SizedOperator(
    _nonzero, bounds=SizeBounds(_all_true, _few_true, lambda mask, result: len(result) / mask.numel())
)
SIZED_OPERATORS.update(
    {
        **dict.fromkeys(("aten::nonzero", "aten::nonzero.out"), _SELECTED),
        **dict.fromkeys((f"aten::{name}" for name in _UNIQUE), _DISTINCT),
        "aten::bincount": SizedOperator(counts_values=True),
        "aten::repeat_interleave.Tensor": SizedOperator(),
    }
)


def _place(result: Any, device: Any, synthetic: bool, out: Any) -> Any:
    if out is not None:
        tensor = out.resize_(result.shape)
    elif result.dim() == 2 and not result.is_contiguous():  # CUDA's nonzero lays its result out by columns too
        tensor = torch.empty(result.shape[::-1], dtype=result.dtype, device=device).t()
    else:
        tensor = torch.empty(result.shape, dtype=result.dtype, device=device)
    if covers(tensor) and not too_large(tensor.numel()):
        capture.assign(tensor, result, synthetic)
    else:
        table.forget(tensor)
    return tensor
