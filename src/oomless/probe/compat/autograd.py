"""The inside of autograd's graph, and the switches by which PyTorch chooses kernels."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterator

import torch

from .feature import Feature

_AUTOGRAD = torch._C._autograd
# Before that, a saved tensor is reached only by unpacking it, which runs the job's hook if it has one.
SHOWS_PACKED = hasattr(getattr(_AUTOGRAD, "SavedTensor", None), "unpack_hook")
# The number of the backward pass that this thread is in, or -1.
backward_pass: Callable[[], int] = getattr(torch._C, "_current_graph_task_id", lambda: -1)
# Pairs of a getter and a setter. Scripts set these around a call.
KERNEL_SWITCHES = [
    (getattr(torch._C, f"_get_{name}"), getattr(torch._C, f"_set_{other}"))
    for name, other in (
        *((name, name) for name in ("cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic")),
        *((f"{name}_sdp_enabled", f"sdp_use_{name}") for name in ("flash", "mem_efficient", "math", "cudnn")),
    )
    if hasattr(torch._C, f"_get_{name}") and hasattr(torch._C, f"_set_{other}")
]


def allows_saved_tensors_hooks() -> bool:
    """Whether saved-tensor hooks may be set. They may not inside torch.func's transforms."""
    return getattr(_AUTOGRAD, "_saved_tensors_hooks_is_enabled", lambda: True)()


@contextlib.contextmanager
def without_mkldnn() -> Iterator[None]:
    before = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(before)


@functools.lru_cache(maxsize=None)
def _slots(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def saved_tensors(node: Any, may_unpack: bool) -> Iterator[Any]:
    """The tensors that a node of the graph holds for backward, or what a hook has packed them into."""
    kind: type = type(node)
    for slot in _slots(kind):
        with contextlib.suppress(RuntimeError):  # backward has freed it
            raw = getattr(node, slot)
            several = list(raw) if isinstance(raw, (tuple, list)) else [raw]
            if all(hasattr(each, "unpack_hook") for each in several):
                found = [each.data for each in several]
            else:
                unpacked = getattr(node, slot[4:].replace("_saved_tensors", "saved_tensors")) if may_unpack else None
                found = list(unpacked) if isinstance(unpacked, (tuple, list)) else [unpacked]
            yield from (each for each in found if each is not None)


def is_of_checkpointing(node_or_packed: Any) -> bool:
    """Whether `torch.utils.checkpoint` made it, in either of its ways."""
    kind = type(node_or_packed)
    return kind.__name__ == "CheckpointFunctionBackward" or kind.__module__ == "torch.utils.checkpoint"


def _self_test() -> bool:
    leaf = torch.ones(3, device="cpu", requires_grad=True)
    square = leaf * leaf
    saved = [each.data_ptr() for each in saved_tensors(square.grad_fn, may_unpack=True)]
    return saved == [leaf.data_ptr()] * 2 and backward_pass() == -1


FEATURE = Feature("autograd's saved tensors", _self_test)
