"""Values that pass between processes. The CUDA stub moves the GPU's own bytes, so those are written and read back."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any, Callable

import torch

from ...compat.dispatcher import CAN_REDISPATCH, address_of, kernel_at, keys_after
from . import capture, replay, synthetic
from .dispatch import interception_off, launch, on_host, state
from .operators import Operator, tensor_arguments
from .reads import ValueReader
from .shadow import ShadowView, table

_COPY_LIMIT = int(os.environ.get("OOMLESS_COPY_LIMIT", 1 << 20))
_OBJECT_LIMIT = 128 << 20
_RECEIVING = ("c10d::broadcast_", "c10d::scatter_", "c10d::recv_", "c10d::recv_any_source_")
_SILENT = ("c10d::barrier", "c10d::monitored_barrier_", "c10d::check_for_nan")
_BELOW = keys_after("BackendSelect")

_raised_limit = _COPY_LIMIT


@functools.lru_cache(maxsize=None)
def _cuda_stub() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def carries_values(name: str) -> bool:
    return name.startswith("c10d::") and name not in _SILENT


def exchange(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """The kernel of each collective. It runs during a replay too, as other ranks may be computing."""
    if CAN_REDISPATCH:
        call, args = functools.partial(operator.overload.redispatch, args[0] & _BELOW), args[1:]
    else:
        call = kernel_at(operator.overload, "CUDA" if any(each.is_cuda for each in tensor_arguments(args)) else "CPU")
    sent, received = [], []
    for argument, value in zip(operator.arguments, args):
        tensors = [each for each in tensor_arguments([value]) if each.is_cuda and each.layout is torch.strided]
        if not argument.name.startswith("output"):
            sent += tensors
        if not argument.name.startswith("input") and operator.name != "c10d::send":
            received += tensors
    carried = _are_carried(sent + received)
    is_synthetic = carried and _send(operator, sent)
    with interception_off():
        work = launch(operator, call, args, kwargs)
    for tensor in received:
        if carried:
            _expect(tensor, is_synthetic)
        else:
            table.forget(tensor)
    return work


def _are_carried(tensors: list[Any]) -> bool:
    """Whether the collective is to carry the tensors' real values.

    Every rank must decide alike, so values play no part in this.
    """
    if state.exact or not tensors:
        return bool(tensors)
    size = max(tensor.numel() * tensor.element_size() for tensor in tensors)
    if tensors[0].dtype is torch.uint8 and size <= _OBJECT_LIMIT:  # perhaps a pickled object, which must arrive whole
        _raise_copy_limit(size * len(tensors))
        replay.rule_out()
        return True
    return size <= _COPY_LIMIT and not (tensors[0].is_floating_point() and capture.makes_gradients())


def _raise_copy_limit(size: int) -> None:
    """Let the CUDA stub copy this much, for good, since a collective may be carried after its call has returned."""
    global _raised_limit
    if size > _raised_limit:
        _raised_limit = size
        _cuda_stub().oomless_set_copy_limit(ctypes.c_size_t(size))


def _send(operator: Operator, tensors: list[Any]) -> bool:
    """Put the tensors' values on the GPU, and tell whether what arrives counts as synthetic."""
    reader, is_synthetic = ValueReader(steers=False), False
    with on_host():
        for tensor in filter(torch.numel, tensors):
            if address_of(tensor) in table.arrivals:  # the GPU has the latest
                is_synthetic = is_synthetic or any(arrival.synthetic for arrival in table.arrivals[address_of(tensor)])
            elif operator.name not in _RECEIVING or table.get(tensor) is not None or state.replaying:
                _wait(tensor)
                _memory(tensor.untyped_storage(), ShadowView(tensor, None)).copy_(reader.read(tensor))
            else:  # an empty buffer to receive into, or nothing but synthetic values to send
                _memory(tensor.untyped_storage(), ShadowView(tensor, None)).copy_(
                    synthetic.values_for(ShadowView(tensor, None))
                )
                is_synthetic = is_synthetic or (tensor.is_floating_point() and not state.exact)
    return is_synthetic or reader.synthetic


class _Arrival:
    """Reads what a collective delivered. It is called on the storage's next use, after the script has waited."""

    def __init__(self, tensor: Any, is_synthetic: bool) -> None:
        self._view, self.synthetic = ShadowView(tensor, None), is_synthetic
        self._size = tensor.untyped_storage().nbytes()

    def __call__(self, user: Any) -> None:
        view, storage = self._view, user.untyped_storage()
        if storage.nbytes() < self._size:  # FSDP has freed it
            table.forget(user)
            return
        with on_host():
            _wait(user)
            tensor = torch.empty(0, dtype=view.dtype, device=user.device).set_(
                storage, view.offset, view.shape, view.stride
            )
            values = _memory(storage, view).clone()
            if self.synthetic:
                synthetic.make_finite(values, keep_infinite=False)
            capture.note_copy(tensor, values)
        shadow = table.get(user)
        if shadow is not None and self.synthetic:
            shadow.synthetic = True


def _expect(tensor: Any, is_synthetic: bool) -> None:
    if tensor.numel():
        table.expect(tensor, _Arrival(tensor, is_synthetic))


def _wait(tensor: Any) -> None:
    _cuda_stub().oomless_wait_for_stream(ctypes.c_void_p(torch.cuda.current_stream(tensor.device).cuda_stream))


def _memory(storage: Any, view: ShadowView) -> Any:
    """The GPU's own bytes, as a host tensor."""
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    return view.within(torch.frombuffer(memory, dtype=torch.uint8).untyped_storage())


def share(export: Callable[..., Any], storage: Any) -> Any:
    """CUDA IPC: the other process finds in the GPU's bytes what is known here now."""
    with on_host():
        whole = _as_bytes(storage)
        if whole.numel() and _are_shared(storage):
            _memory(storage, ShadowView(whole, None)).copy_(ValueReader(steers=False).read(whole))
    return export(storage)


def open_shared(open_storage: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    storage = open_storage(*args, **kwargs)
    if _are_shared(storage):
        with on_host():
            _expect(_as_bytes(storage), is_synthetic=False)
    return storage


def _are_shared(storage: Any) -> bool:
    return state.exact or storage.nbytes() <= _COPY_LIMIT


def _as_bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
