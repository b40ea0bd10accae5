"""`copy_`, which is behind `cuda`, `cpu`, `tolist`, casts and `torch.save`. It is seen at all times, as reads are."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import threading
from typing import Any, Iterator

import torch

from ...compat.dispatcher import kernel_at
from ...observe import phases
from . import capture, dispatch, replay
from .deferred import too_large
from .dispatch import HOST, interception_off, launch, on_host, state
from .operators import Operator
from .reads import ValueReader
from .shadow import covers, table

_LARGE_BYTES = 1 << 16
_MATRIX_ELEMENTS = 1 << 19
_copy = kernel_at(torch.ops.aten.copy_.default, "CompositeExplicitAutograd")
_advise = ctypes.CDLL(None).madvise
_advise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class _Copying(threading.local):
    copying = False
    unknown: set[int] | None = None  # see `saving`


_thread = _Copying()


@contextlib.contextmanager
def saving() -> Iterator[set[int]]:
    """A context in which large synthetic tensors reach the host as zeros. It collects their addresses there."""
    unknown: set[int] = set()
    _thread.unknown = unknown
    try:
        yield unknown
    finally:
        _thread.unknown = None


def _is_large_and_unknown(tensor: Any) -> bool:
    shadow = table.get(tensor)
    return tensor.numel() * tensor.element_size() > _LARGE_BYTES and (shadow is None or not shadow.is_telling)


def copy(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    target, source = args[:2]
    if _thread.copying:
        return _copy(*args, **kwargs)
    if target.is_cuda and getattr(source, "is_cuda", False) and not dispatch.is_wanted():  # a cast in a steady step
        table.forget(target)
        return _copy(*args, **kwargs) if state.meter is None else launch(operator, _copy, args, kwargs)
    if not isinstance(source, torch.Tensor):
        source = torch.tensor(source, dtype=target.dtype, device=HOST)
    reader = None if target.is_cuda else ValueReader()
    outermost = not dispatch.inside_kernel()
    seen = outermost and dispatch.refresh()
    with interception_off():
        _thread.copying = True
        try:
            launch(operator, _copy, (target, source, *args[2:]), kwargs)
        finally:
            _thread.copying = False
        state.gpu_operations += 1
        if target.is_meta or source.is_meta or not target.numel():
            return target
        if reader is not None and _thread.unknown is not None and _is_large_and_unknown(source):
            _thread.unknown.add(target.data_ptr())
            with on_host():
                target.zero_()  # which takes the host's pages, as the real copy does
        elif reader is not None:
            with on_host():
                target.copy_(reader.read(source))
            reader.hand_to_program()
        else:
            _copy_to_gpu(target, source, seen or not (outermost or source.is_cuda))  # Gloo uploads inside its kernel
            if outermost and not (source.is_cuda or state.exact):
                _release_pages(target)
    return target


def _copy_to_gpu(target: Any, source: Any, seen: bool) -> None:
    uploaded = not source.is_cuda
    small = source.numel() <= capture.SMALL_ELEMENTS
    if (uploaded and not (small or state.exact) and _are_weights(target, source)) or not (seen or (uploaded and small)):
        table.forget(target)
    elif uploaded and covers(target) and not too_large(target.numel()):
        replay.note_writes([target])
        capture.assign(target, source, is_synthetic=state.replaying)
    else:
        capture.note_copy(target, source)


def _are_weights(target: Any, source: Any) -> bool:
    """Libraries load a pretrained model as plain tensors, which only their type and the moment tell from data."""
    is_loading = source.dtype in (torch.bfloat16, torch.float16) and phases.current() in ("setup", "resume")
    return bool(source.requires_grad or target.requires_grad or (is_loading and source.numel() > _MATRIX_ELEMENTS))


def _release_pages(tensor: Any) -> None:
    """Give the tensor's device pages back to the kernel.

    The CUDA stub really makes small uploads, and many of them would fill the host. The layer has its own copy.
    """
    start = -(-tensor.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    size = (tensor.data_ptr() + tensor.numel() * tensor.element_size() - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if size > 0 and (tensor.is_contiguous() or covers(tensor)):
        _advise(start, size, mmap.MADV_DONTNEED)
