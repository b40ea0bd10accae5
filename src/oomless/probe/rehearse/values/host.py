"""Runs one of the GPU's operators on host tensors."""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any

import torch

from .cpu_fallbacks import CPU_FALLBACKS
from .operators import Operator, tensor_arguments

_HALVES = (torch.float16, torch.bfloat16)
_MIX = 0x9E3779B1  # the host's generator keeps only 32 bits of a seed


def seed_for(operator: Operator, args: Any, kwargs: dict[str, Any], operands: list[Any]) -> int:
    """Derive a seed from the CUDA generator's state, which the GPU's kernel then advances as usual."""
    generator = operator.argument("generator", args, kwargs)
    if generator is None:
        index = next((tensor.get_device() for tensor in operands if tensor.is_cuda), 0)
        generator = torch.cuda.default_generators[index]
    try:
        seed, offset = generator.get_state()[-16:].view(torch.int64).tolist()
    except RuntimeError:  # a CUDA graph is being captured
        return 0
    return int(seed + (seed >> 32) + offset * _MIX) & 0xFFFFFFFF


def compute(operator: Operator, args: list[Any], kwargs: dict[str, Any], seed: int | None) -> Any:
    generator = None if seed is None else torch.Generator().manual_seed(seed)
    function = operator.call
    substitute = CPU_FALLBACKS.get(operator.full_name.partition("aten::")[2])
    if substitute is not None:
        function = functools.partial(_call_substitute, substitute, operator, generator)
    elif operator.positions.get("generator", len(args)) < len(args):
        args[operator.positions["generator"]] = generator
    elif "generator" in operator.positions:
        kwargs["generator"] = generator
    elif generator is not None:
        raise NotImplementedError("the host would draw from the script's own generator")
    halves = [tensor for tensor in tensor_arguments((*args, *kwargs.values())) if tensor.dtype in _HALVES]
    if halves and (operator.heavy or substitute):  # far quicker, and the GPU accumulates in single precision too
        return _in_single_precision(operator, function, args, kwargs)
    try:
        return function(*args, **kwargs)
    except RuntimeError:
        if not halves:
            raise
    return _in_single_precision(operator, function, args, kwargs)


def _call_substitute(substitute: Any, operator: Operator, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    named = {name: operator.argument(name, args, kwargs) for name in operator.positions}
    return substitute(SimpleNamespace(**named, generator=generator))


def _in_single_precision(operator: Operator, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    def widen(value: Any) -> Any:
        if isinstance(value, list):
            return [widen(each) for each in value]
        return value.float() if isinstance(value, torch.Tensor) and value.dtype in _HALVES else value

    wide_args, wide_kwargs = widen(args), {name: widen(value) for name, value in kwargs.items()}
    results = function(*wide_args, **wide_kwargs)
    for _, name in operator.written:
        narrow, wide = (operator.argument(name, *given) for given in ((args, kwargs), (wide_args, wide_kwargs)))
        for target, source in zip(tensor_arguments([narrow]), tensor_arguments([wide])):
            target.copy_(source)
    return results
