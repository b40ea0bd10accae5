"""What one operator computes and moves, from the shapes of its arguments and results."""

from __future__ import annotations

import functools
import math
import re
from typing import Any, NamedTuple

import torch

from ...compat import flops
from ...events.timing import Kind, Precision
from ..values.operators import Operator, tensor_arguments

_KINDS: dict[Kind, str] = {
    "matmul": r"aten::(mm|addmm|bmm|baddbmm|_scaled_mm|_addmm_activation)_?",
    "convolution": r"aten::_?convolution(_backward)?",
    "attention": r"aten::_scaled_dot_product_(efficient|flash|cudnn)_attention(_backward)?",
    "recurrent": r"aten::_cudnn_rnn(_backward)?",
    "reduction": r"aten::.*(norm|softmax|pool|sort|topk|cumsum|var|std).*",
    "opaque": r"(?!aten::).*|aten::.*(attention|grouped_mm|linalg_(?!vector_norm)|_fft_|_int_mm|_cdist|ctc_loss).*",
}
_GATHERS = re.compile(r"aten::(embedding|index|index_select|gather|take|nll_loss(2d)?_forward)")
_SCATTERS = re.compile(r"aten::(_index_put_impl_|index_(put|add|copy|fill)_|scatter(_add|_reduce)?_)")
_HALVES = (torch.float16, torch.bfloat16)


class OperatorCost(NamedTuple):
    kind: Kind
    precision: Precision
    flops: float
    bytes: float
    elements: int = 0


class _Traits(NamedTuple):
    kind: Kind
    gathers: bool
    scatters: bool


@functools.lru_cache(maxsize=None)
def _traits(name: str) -> _Traits:
    kind = next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name)), None)
    return _Traits(kind or "pointwise", bool(_GATHERS.fullmatch(name)), bool(_SCATTERS.fullmatch(name)))


def size(tensor: Any) -> int:
    """The bytes that reading it moves. An expanded dimension adds none."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        return 0
    strides = tensor.stride()
    count = math.prod(n for n, step in zip(tensor.shape, strides) if step) if 0 in strides else tensor.numel()
    return count * tensor.element_size()


def of_operator(operator: Operator, args: Any, kwargs: dict[str, Any], results: Any) -> OperatorCost:
    kind, gathers, scatters = _traits(operator.name)
    operands = tensor_arguments((*args, *kwargs.values()) if kwargs else args)
    made = tensor_arguments([results]) or (tensor_arguments(args[:1]) if operator.written else [])
    read, written = sum(map(size, operands)), sum(map(size, made))
    if gathers:
        read += written - max(map(size, operands))
    elif scatters:
        read = written = read - size(operands[0])
    elif operator.written and operator.overwrites:
        read -= written
    elif operator.name.startswith("aten::_fused_"):  # an optimizer, which writes all but the gradients
        written = read - written
    if kind == "pointwise" and len(made) == 1 and operator.maps_elements and not _are_alike([*made, *operands]):
        return OperatorCost("strided", "fp32", 0, read + written, made[0].numel())
    if kind in ("pointwise", "reduction", "opaque"):
        return OperatorCost(kind, "fp32", 0, read + written)
    if kind == "matmul":
        return OperatorCost(
            kind, _precision(args[1], kind), _product(operator.name, args), read + written, made[0].numel()
        )
    if kind == "convolution":
        return _convolution(operator, args, kwargs, results, read + written)
    count = _attention(operator, args, kwargs) if kind == "attention" else _recurrent(operator, args)
    return OperatorCost(kind, _precision(args[0], kind), count, read + written)


def _are_alike(tensors: list[Any]) -> bool:
    """Whether a kernel can go through them in step, with no index to work out for each element."""
    dense = [each for each in tensors if each.layout is torch.strided and not each.is_nested and each.dim()]
    return len({tuple((n, step) for n, step in zip(each.shape, each.stride()) if n > 1) for each in dense}) < 2


def _precision(tensor: Any, kind: Kind) -> Precision:
    if tensor.dtype in _HALVES or tensor.element_size() == 1:
        return "half"
    if tensor.dtype is torch.float64:
        return "fp64"
    return "tf32" if flops.uses_tf32(in_cudnn=kind in ("convolution", "recurrent")) else "fp32"


@functools.lru_cache(maxsize=4096)
def _formula(name: str, *arguments: Any, result: Any = None) -> int:
    return flops.formulas()[name](*arguments, out_val=result)


def _product(name: str, args: Any) -> int:
    first, second = args[1:3] if "add" in name else args[:2]
    return _formula("aten::bmm" if first.dim() == 3 else "aten::mm", first.shape, second.shape)


def _convolution(operator: Operator, args: Any, kwargs: dict[str, Any], results: Any, moved: int) -> OperatorCost:
    """PyTorch's formula for the backward pass overlooks groups, so each gradient counts as one more forward pass."""
    named = functools.partial(operator.argument, args=args, kwargs=kwargs)
    source, weight, is_backward = named("input"), named("weight"), "backward" in operator.name
    output = args[0] if is_backward else results
    shapes = (source.shape, weight.shape, None, None, None, None, named("transposed"))
    count = _formula("aten::convolution", *shapes, result=output.shape)
    precision = _precision(weight, "convolution")
    if is_backward:
        passes = sum(named("output_mask")[:2])
        count, moved = count * passes, (size(source) + size(weight) + size(output)) * passes
    if named("groups") > 1 and weight.shape[1] < 16:  # too few channels for tensor cores
        return OperatorCost("grouped_convolution", "fp32", count, moved)
    # Tensor cores want the channels last, so cuDNN transposes all else on the way in and out.
    transposes = precision in ("half", "tf32") and output.stride(1) != 1
    return OperatorCost("transposing_convolution" if transposes else "convolution", precision, count, moved)


def _attention(operator: Operator, args: Any, kwargs: dict[str, Any]) -> float:
    """Heads that share keys still compute their own scores, and a causal mask spares half of them."""
    named = functools.partial(operator.argument, args=args, kwargs=kwargs)
    query = named("query").shape
    key, value = (torch.Size((*query[:2], *named(name).shape[2:])) for name in ("key", "value"))
    name, shapes = "aten::_scaled_dot_product_flash_attention", (query, key, value)
    if "backward" in operator.name:
        name, shapes = f"{name}_backward", (torch.Size((*query[:3], value[3])), *shapes)  # type: ignore[assignment]
    return _formula(name, *shapes) / (2 if named("is_causal") else 1)


def _recurrent(operator: Operator, args: Any) -> int:
    """PyTorch has no formula for it. Each position is multiplied by each weight."""
    positions = args[0].numel() // max(args[0].shape[-1], 1)
    return 2 * positions * sum(each.numel() for each in args[1]) * (2 if "backward" in operator.name else 1)


def of_copy(target: Any, source: Any) -> OperatorCost:
    if not (target.is_cuda and getattr(source, "is_cuda", False)):
        on_host = source if target.is_cuda else target
        is_pinned = isinstance(on_host, torch.Tensor) and not on_host.is_meta and on_host.is_pinned()
        return OperatorCost("pinned_copy" if is_pinned else "pageable_copy", "fp32", 0, size(target))
    if target.get_device() != source.get_device():
        return OperatorCost("peer_copy", "fp32", 0, size(target))
    kind: Kind = "pointwise" if _are_alike([target, source]) else "strided"
    return OperatorCost(kind, "fp32", 0, size(target) + size(source), target.numel())


def of_collective(operator: Operator, args: Any) -> OperatorCost:
    """On a ring, each rank passes on all of the whole but its own part. A sum for all goes round twice."""
    whole, ranks = max(sum(map(size, tensor_arguments([each]))) for each in args), flops.group_size(args)
    rounds = 2 if "allreduce" in operator.name else 1
    share = 1 if re.search("send|recv|broadcast", operator.name) and ranks > 1 else (ranks - 1) / ranks
    return OperatorCost("collective", "fp32", 0, whole * share * rounds)
