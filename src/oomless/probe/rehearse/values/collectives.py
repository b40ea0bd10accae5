"""Values that pass between processes. The stand-in moves the card's own bytes, so those are written and read back."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any, Callable

import torch

from . import capture, invent
from .cells import Ref, address_of, table
from .operators import Operator, tensors_in
from .reads import Reader
from .switch import beneath, on_host, state

_COPY_LIMIT = int(os.environ.get("OOMLESS_COPY_LIMIT", 1 << 20))
_OBJECT_LIMIT = 128 << 20
_RECEIVING = ("c10d::broadcast_", "c10d::scatter_", "c10d::recv_", "c10d::recv_any_source_")
_SILENT = ("c10d::barrier", "c10d::monitored_barrier_", "c10d::check_for_nan")
_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

_raised_limit = _COPY_LIMIT


@functools.lru_cache(maxsize=None)
def _stand_in() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def carries_values(name: str) -> bool:
    return name.startswith("c10d::") and name not in _SILENT


def exchange(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """The kernel of each collective. It runs during a replay too, as other ranks may be computing."""
    keys, args = args[0], args[1:]
    sent, received = [], []
    for argument, value in zip(operator.arguments, args):
        tensors = [each for each in tensors_in([value]) if each.is_cuda and each.layout is torch.strided]
        if not argument.name.startswith("output"):
            sent += tensors
        if not argument.name.startswith("input") and operator.name != "c10d::send":
            received += tensors
    carried = _are_carried(sent + received)
    invented = carried and _send(operator, sent)
    with beneath():
        work = operator.overload.redispatch(keys & _BELOW, *args, **kwargs)
    for tensor in received:
        if carried:
            _expect(tensor, invented)
        else:
            table.forget(tensor)
    return work


def _are_carried(tensors: list[Any]) -> bool:
    """Every rank must decide alike, so values play no part in this."""
    if state.exact or not tensors:
        return bool(tensors)
    size = max(tensor.numel() * tensor.element_size() for tensor in tensors)
    if tensors[0].dtype is torch.uint8 and size <= _OBJECT_LIMIT:  # perhaps a pickled object, which must arrive whole
        _raise_copy_limit(size * len(tensors))
        return True
    return size <= _COPY_LIMIT and not (tensors[0].is_floating_point() and capture.makes_gradients())


def _raise_copy_limit(size: int) -> None:
    """For good, since a collective may be carried after its call has returned."""
    global _raised_limit
    if size > _raised_limit:
        _raised_limit = size
        _stand_in().oomless_set_copy_limit(ctypes.c_size_t(size))


def _send(operator: Operator, tensors: list[Any]) -> bool:
    """Put the tensors' values on the card, and tell whether what arrives counts as invented."""
    reader, invented = Reader(steers=False), False
    with on_host():
        for tensor in filter(torch.numel, tensors):
            if address_of(tensor) in table.arrivals:  # the card has the latest
                invented = invented or any(arrival.invented for arrival in table.arrivals[address_of(tensor)])
            elif operator.name not in _RECEIVING or table.get(tensor) is not None or state.replaying:
                _wait(tensor)
                _memory(tensor.untyped_storage(), Ref(tensor, None)).copy_(reader.read(tensor))
            else:  # an empty buffer to receive into, or nothing but invented values to send
                _memory(tensor.untyped_storage(), Ref(tensor, None)).copy_(invent.values_for(Ref(tensor, None)))
                invented = invented or (tensor.is_floating_point() and not state.exact)
    return invented or reader.invented


class _Arrival:
    """Reads what a collective delivered. It is called on the storage's next use, after the script has waited."""

    def __init__(self, tensor: Any, invented: bool) -> None:
        self._ref, self.invented = Ref(tensor, None), invented
        self._size = tensor.untyped_storage().nbytes()

    def __call__(self, user: Any) -> None:
        ref, storage = self._ref, user.untyped_storage()
        if storage.nbytes() < self._size:  # FSDP has freed it
            table.forget(user)
            return
        with on_host():
            _wait(user)
            tensor = torch.empty(0, dtype=ref.dtype, device=user.device).set_(
                storage, ref.offset, ref.shape, ref.stride
            )
            values = _memory(storage, ref).clone()
            if self.invented:
                invent.make_finite(values, keep_infinite=False)
            capture.note_copy(tensor, values)
        cell = table.get(user)
        if cell is not None and self.invented:
            cell.invented = True


def _expect(tensor: Any, invented: bool) -> None:
    if tensor.numel():
        table.expect(tensor, _Arrival(tensor, invented))


def _wait(tensor: Any) -> None:
    _stand_in().oomless_wait_for_stream(ctypes.c_void_p(torch.cuda.current_stream(tensor.device).cuda_stream))


def _memory(storage: Any, ref: Ref) -> Any:
    """The card's own bytes, as a host tensor."""
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    return ref.within(torch.frombuffer(memory, dtype=torch.uint8).untyped_storage())


def share(export: Callable[..., Any], storage: Any) -> Any:
    """CUDA IPC: the other process finds in the card's bytes what is known here now."""
    with on_host():
        whole = _as_bytes(storage)
        if whole.numel() and _are_shared(storage):
            _memory(storage, Ref(whole, None)).copy_(Reader(steers=False).read(whole))
    return export(storage)


def open_shared(open_storage: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    storage = open_storage(*args, **kwargs)
    if _are_shared(storage):
        with on_host():
            _expect(_as_bytes(storage), invented=False)
    return storage


def _are_shared(storage: Any) -> bool:
    return state.exact or storage.nbytes() <= _COPY_LIMIT


def _as_bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
