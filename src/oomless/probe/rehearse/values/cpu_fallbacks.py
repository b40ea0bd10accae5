"""Host versions of the operators that PyTorch implements only for CUDA, or differently for it.

Each takes its operator's arguments by name, and returns its results in order, with None for those that nothing reads.
"""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, Callable

import torch

from . import recurrent
from .differentiate import gradients
from .dispatch import HOST

aten = torch.ops.aten
Call = SimpleNamespace
_EXACT_IN_FLOAT = (1 << 24) - 1


def _keep(shape: Any, rate: float, generator: Any) -> Any:
    """What dropout multiplies by."""
    mask = torch.empty(shape, dtype=torch.float32, device=HOST).bernoulli_(1 - rate, generator=generator)
    return mask / (1 - rate) if rate < 1 else mask


def _dropout(call: Call) -> Any:
    keep = _keep(call.input.shape, 0.0 if call.train is False else call.p, call.generator)
    return call.input * keep, keep != 0


def _softmax(function: Any) -> Callable[[Call], Any]:
    return lambda call: function(call.self.float() if call.half_to_float else call.self, call.dim, False)


def _softmax_backward(function: Any) -> Callable[[Call], Any]:
    return lambda call: function(call.grad_output, call.output, call.dim, call.output.dtype)


def _batch_norm(call: Call) -> Any:
    statistics = call.running_mean, call.running_var, call.training, call.exponential_average_factor, call.epsilon
    output, mean, inverse_deviation = aten.native_batch_norm(call.input, call.weight, call.bias, *statistics)
    return (output, mean, inverse_deviation) if call.training else (output,)


def _batch_norm_backward(call: Call) -> Any:
    saved = None, None, call.save_mean, call.save_var, True, call.epsilon
    return aten.native_batch_norm_backward(call.grad_output, call.input, call.weight, *saved, [True] * 3)


def _channels(values: Any, like: Any) -> Any:
    return values.view(1, -1, *[1] * (like.dim() - 2))


def _all_but_channels(values: Any) -> list[int]:
    return [0, *range(2, values.dim())]


def _statistics(call: Call) -> Any:
    variance, mean = torch.var_mean(call.input, _all_but_channels(call.input), unbiased=False)
    return mean, (variance + call.eps).rsqrt()


def _gather_statistics(call: Call) -> Any:
    counts = call.counts.view(-1, 1)
    total = counts.sum()
    mean = (call.mean * counts).sum(0) / total
    variance = ((call.invstd**-2 - call.eps + (call.mean - mean) ** 2) * counts).sum(0) / total
    if call.running_mean is not None:
        call.running_mean.lerp_(mean, call.momentum)
        call.running_var.lerp_(variance * total / (total - 1), call.momentum)
    return mean, (variance + call.eps).rsqrt()


def _normalise(call: Call) -> Any:
    scale = call.invstd if call.weight is None else call.invstd * call.weight
    output = (call.input - _channels(call.mean, call.input)) * _channels(scale, call.input)
    return output if call.bias is None else output + _channels(call.bias, call.input)


def _reduce_gradients(call: Call) -> Any:
    others = _all_but_channels(call.input)
    plain = call.grad_out.sum(others)
    centred = (call.grad_out * (call.input - _channels(call.mean, call.input))).sum(others)
    return plain, centred, centred * call.invstd, plain


def _normalise_backward(call: Call) -> Any:
    like, total = call.input, call.count.sum()
    slope = _channels(call.sum_dy_xmu / total * call.invstd**2, like)
    gradient = call.grad_out - _channels(call.sum_dy / total, like) - (like - _channels(call.mean, like)) * slope
    return gradient * _channels(call.invstd if call.weight is None else call.invstd * call.weight, like)


def _rms_norm(call: Call) -> Any:
    axes = list(range(-len(call.normalized_shape), 0))
    epsilon = torch.finfo(call.input.dtype).eps if call.eps is None else call.eps
    inverse = (call.input.square().mean(axes, keepdim=True) + epsilon).rsqrt()
    return call.input * inverse * (1 if call.weight is None else call.weight), inverse


def _rms_norm_backward(call: Call) -> Any:
    axes = list(range(-len(call.normalized_shape), 0))
    inverse = call.rstd.reshape(*call.input.shape[: axes[0]], *[1] * len(axes))
    unit, gradient = call.input * inverse, call.grad_out * (1 if call.weight is None else call.weight)
    along = (gradient * unit).mean(axes, keepdim=True)
    return (gradient - unit * along) * inverse, (call.grad_out * unit).sum_to_size(call.normalized_shape)


def _attend(call: Call, seed: int, query: Any, key: Any, value: Any, bias: Any) -> Any:
    key, value = (each.repeat_interleave(query.shape[1] // each.shape[1], 1) for each in (key, value))
    scores = query @ key.transpose(-1, -2) * (call.scale or 1 / math.sqrt(query.shape[-1]))
    scores = scores if bias is None else scores + bias
    if call.is_causal:
        scores = scores.masked_fill(~torch.ones(scores.shape[-2:], dtype=torch.bool, device=HOST).tril(), -math.inf)
    unseeing = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(unseeing, 0).softmax(-1).masked_fill(unseeing, 0)
    if call.dropout_p:
        weights = weights * _keep(weights.shape, call.dropout_p, torch.Generator().manual_seed(seed))
    return weights @ value


def _attention(call: Call) -> Any:
    """Compute attention on the host.

    The backward pass needs the seed, and gets the second result back untouched, so that carries it.
    """
    seed = call.generator.initial_seed() & _EXACT_IN_FLOAT if call.dropout_p else 0
    output = _attend(call, seed, call.query, call.key, call.value, getattr(call, "attn_bias", None))
    return output, torch.tensor(seed, dtype=torch.float32, device=HOST)


def _attention_backward(call: Call) -> Any:
    seed = int(call.logsumexp.flatten()[0]) if call.dropout_p else 0
    gradient = call.grad_out_ if hasattr(call, "grad_out_") else call.grad_out
    operands = [call.query, call.key, call.value, getattr(call, "attn_bias", None)]
    return gradients(lambda *leaves: [_attend(call, seed, *leaves)], operands, [gradient])


def _grid_sample_backward(call: Call) -> Any:
    return aten.grid_sampler_2d_backward(call.grad_output, call.self, call.grid, 0, 0, True, [True, True])


def _embedding_bag(call: Call) -> Any:
    """Compute an embedding bag, with each index's bag.

    The host's kernel leaves out which bag each index is in, where its own backward pass can do without.
    """
    output, _, sizes, largest = aten._embedding_bag(*list(vars(call).values())[:-1])
    bags = torch.bucketize(torch.arange(len(call.indices), device=HOST), call.offsets.long(), right=True) - 1
    return output, bags, sizes if call.mode else None, largest if call.mode == 2 else None


CPU_FALLBACKS: dict[str, Callable[[Call], Any]] = {
    "native_dropout": _dropout,
    "_softmax": _softmax(aten._softmax),
    "_log_softmax": _softmax(aten._log_softmax),
    "_softmax_backward_data": _softmax_backward(aten._softmax_backward_data),
    "_log_softmax_backward_data": _softmax_backward(aten._log_softmax_backward_data),
    "cudnn_batch_norm": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "batch_norm_stats": _statistics,
    "batch_norm_gather_stats_with_counts": _gather_statistics,
    "batch_norm_elemt": _normalise,
    "batch_norm_backward_reduce": _reduce_gradients,
    "batch_norm_backward_elemt": _normalise_backward,
    "_fused_rms_norm": _rms_norm,
    "_fused_rms_norm_backward": _rms_norm_backward,
    "cudnn_grid_sampler": lambda call: aten.grid_sampler_2d(call.self, call.grid, 0, 0, True),
    "cudnn_grid_sampler_backward": _grid_sample_backward,
    "_embedding_bag": _embedding_bag,
    "_embedding_bag_forward_only": _embedding_bag,
    "log_sigmoid_backward": lambda call: call.grad_output * (-call.self).sigmoid(),
    "mm.dtype": lambda call: call.self @ call.mat2,
    "bmm.dtype": lambda call: call.self @ call.mat2,
    "_cudnn_rnn": recurrent.network,
    "_cudnn_rnn_backward": recurrent.network_backward,
    "_thnn_fused_lstm_cell": recurrent.lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": recurrent.lstm_cell_backward,
    "_thnn_fused_gru_cell": recurrent.gru_cell,
    "_thnn_fused_gru_cell_backward": recurrent.gru_cell_backward,
}
for _kind in ("flash", "efficient", "cudnn"):
    CPU_FALLBACKS[f"_scaled_dot_product_{_kind}_attention"] = _attention
    CPU_FALLBACKS[f"_scaled_dot_product_{_kind}_attention_backward"] = _attention_backward
