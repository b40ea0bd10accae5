"""PyTorch's formulas for the FLOPs of its operators, and the settings that decide what those cost."""

from __future__ import annotations

import functools
import importlib.util
import logging
import sys
from typing import Any, Callable

import torch

_MODULE = "torch.utils.flop_counter"


def has_formulas() -> bool:
    return torch.__version__ >= "2.4"


@functools.lru_cache(maxsize=None)
def formulas() -> dict[str, Callable[..., int]]:
    """The formulas by the operator's name. Each takes the operator's arguments with shapes for tensors.

    Their module imports Triton, which takes a second and much RAM. So this loads a copy of its own, which finds none.
    """
    found: Any = importlib.util.find_spec(_MODULE)
    spec: Any = importlib.util.spec_from_file_location(f"{_MODULE}_of_oomless", found.origin)
    module, hides = importlib.util.module_from_spec(spec), "triton" not in sys.modules
    logging.getLogger(spec.name).disabled = True
    if hides:
        sys.modules["triton"] = None  # type: ignore[assignment]
    try:
        spec.loader.exec_module(module)
    finally:
        if hides:
            del sys.modules["triton"]
    return {getattr(packet, "_qualified_op_name", ""): formula for packet, formula in module.flop_registry.items()}


def uses_tf32(in_cudnn: bool) -> bool:
    """Whether float32 products use tensor cores. The older switches raise once a job has set the newer ones."""
    backend = torch.backends.cudnn if in_cudnn else torch.backends.cuda.matmul
    setting = getattr(getattr(backend, "conv", backend), "fp32_precision", None)
    return backend.allow_tf32 if setting is None else setting == "tf32"


def group_size(arguments: Any) -> int:
    """The ranks of the process group among a collective's arguments."""
    group = next(each for each in arguments if isinstance(each, torch.ScriptObject))
    return torch.distributed.ProcessGroup.unbox(group).size()
