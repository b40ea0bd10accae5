"""What is known of each storage on the GPU. Values live in host tensors, so the GPU's own pages stay untouched."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

import torch

from ...compat.dispatcher import address_of, has_expired, hold_address, release_address
from . import mappings
from .dispatch import HOST, running_regions, state
from .origins import RAW

if TYPE_CHECKING:
    from .deferred import DeferredOp
    from .steering import Steered

ELEMENT_LIMIT = 1 << 24  # larger tensors are never computed
BUDGET_BYTES = 512 << 20
_UNCOUNTED_BYTES = 1024
_MAPPED_BYTES = 64 << 10
_SWEEP_BYTES = 16 << 20
_SWEEP_SHADOWS = 512
_ARRIVALS = 1024  # for one storage, which holds a piece from each rank

lock = threading.RLock()


class ShadowStorage:
    """The contents of a storage from one write to the next.

    It holds a `op` that has yet to run, or `data`, or one `fill` for every element. With none, all is synthetic.
    """

    __slots__ = (
        "__weakref__",
        "backlog",
        "chain",
        "data",
        "dtype",
        "fill",
        "lineage",
        "missing",
        "op",
        "origin",
        "pins",
        "readers",
        "regions",
        "steered",
        "synthetic",
    )

    def __init__(self, dtype: Any, synthetic: bool) -> None:
        self.dtype, self.synthetic = dtype, synthetic
        self.op: DeferredOp | None = None
        self.data: Any = None  # an untyped storage on the host
        self.fill: Any = None
        self.lineage = 0  # how many operators led here
        self.chain = 0  # how many of those have yet to run
        self.backlog = 0  # about how many bytes they make
        self.pins = 0  # about how many bytes they keep alive
        self.readers = 0  # ops that still need this shadow
        self.missing = 0  # elements still unwritten, where a fresh storage is filled piece by piece
        self.origin = RAW  # of its values, if they are synthetic
        self.steered: Steered | None = None
        self.regions = running_regions()  # that made it

    @property
    def is_telling(self) -> bool:
        """Whether it says more than that the storage holds any floats."""
        return not (self.synthetic and self.origin == RAW and self.dtype.is_floating_point)

    @property
    def is_uniform(self) -> bool:
        return self.op.shrunk if self.op else self.fill is not None

    def note_needed(self) -> None:
        for region in self.regions:
            region.is_needed = True

    def store(self, data: Any) -> None:
        self.data, self.pins = data, data.nbytes()
        budget.admit(self)


class ShadowView:
    """A tensor's place in a shadow. It does not keep the tensor alive, which would change the GPU's memory."""

    __slots__ = ("conjugate", "dtype", "numel", "offset", "shadow", "shape", "stride")

    def __init__(self, tensor: Any, shadow: ShadowStorage | None) -> None:
        self.shadow, self.dtype, self.shape, self.numel = shadow, tensor.dtype, tensor.shape, tensor.numel()
        self.stride, self.offset = tensor.stride(), tensor.storage_offset()
        self.conjugate = self.dtype.is_complex and tensor.is_conj()

    @property
    def synthetic(self) -> bool:
        return self.numel > 0 and (self.shadow is None or self.shadow.synthetic)

    @property
    def origin(self) -> int:
        return 0 if not self.synthetic else RAW if self.shadow is None else self.shadow.origin

    @property
    def extent(self) -> int:
        """The elements from its first to its last."""
        return int(self.numel and 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.stride)))

    def within(self, data: Any) -> Any:
        view = torch.empty(0, dtype=self.dtype, device=HOST).set_(data, self.offset, self.shape, self.stride)
        return view.conj() if self.conjugate else view


class ShadowBudget:
    """Bounds the bytes of all shadows. Those used longest ago lose their values first."""

    def __init__(self) -> None:
        self.used = 0
        self.mapped = 0  # of those, the bytes that are not on the heap
        self._mapped_from = _MAPPED_BYTES  # shadows may die after the module's globals, as Python exits
        self._since_sweep = 0
        self._shadows: OrderedDict[int, tuple[weakref.ref[ShadowStorage], int]] = OrderedDict()

    def admit(self, shadow: ShadowStorage) -> None:
        size, key = shadow.pins, id(shadow)
        if size < _UNCOUNTED_BYTES:
            return
        with lock:
            self._shadows[key] = weakref.ref(shadow, lambda _: self.release(key)), size
            self._count(size, 1)
            self._since_sweep += size
            if self._since_sweep > _SWEEP_BYTES:
                self._since_sweep = 0
                table.sweep()
            while self.used > BUDGET_BYTES and len(self._shadows) > 1 and not state.exact:
                self._evict()

    def touch(self, shadow: ShadowStorage) -> None:
        if id(shadow) in self._shadows:
            with lock:
                if id(shadow) in self._shadows:
                    self._shadows.move_to_end(id(shadow))

    def release(self, key: int) -> None:
        self._count(self._shadows.pop(key, (None, 0))[1], -1)

    def _count(self, size: int, sign: int) -> None:
        self.used += sign * size
        self.mapped += sign * size * (size >= self._mapped_from)

    def _evict(self) -> None:
        _, (reference, size) = self._shadows.popitem(last=False)
        self._count(size, -1)
        shadow = reference()
        if shadow is not None:
            shadow.data, shadow.pins, shadow.synthetic = None, 0, True
            shadow.origin, shadow.steered = RAW, None


class ShadowTable:
    """The current shadow of each storage, by the address of its C++ object.

    A weak reference keeps that address from being reused, and lets the storage's memory go.
    """

    def __init__(self) -> None:
        self.shadows: dict[int, ShadowStorage | None] = {}
        self.arrivals: dict[int, list[Any]] = {}  # from other processes, still to be read
        self._sweep_at = _SWEEP_SHADOWS

    def get(self, tensor: Any) -> ShadowStorage | None:
        address = address_of(tensor)
        if address in self.arrivals:
            for arrival in self.arrivals.pop(address, ()):
                arrival(tensor)
        return self.shadows.get(address)

    def expect(self, tensor: Any, arrival: Any) -> None:
        address = address_of(tensor)
        self.put(tensor, self.shadows.get(address), settled=False)
        self.arrivals[address] = [*self.arrivals.get(address, ())[-_ARRIVALS:], arrival]

    def put(self, tensor: Any, shadow: ShadowStorage | None, settled: bool = True) -> None:
        address = address_of(tensor)
        if address not in self.shadows:
            if len(self.shadows) > self._sweep_at:
                self.sweep()
            hold_address(tensor)
        elif settled:
            self.arrivals.pop(address, None)
        self.shadows[address] = shadow

    def forget(self, tensor: Any) -> None:
        address = address_of(tensor)
        if address in self.shadows:
            self.put(tensor, None)

    def sweep(self) -> None:
        with lock:
            for address in [address for address in list(self.shadows) if has_expired(address)]:
                del self.shadows[address]
                self.arrivals.pop(address, None)
                release_address(address)
            mappings.trim()
            self._sweep_at = 2 * len(self.shadows) + _SWEEP_SHADOWS


budget = ShadowBudget()
table = ShadowTable()


def on_gpu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def view_of(tensor: Any) -> ShadowView:
    return ShadowView(tensor, table.get(tensor))


def covers(tensor: Any) -> bool:
    """Whether writing the tensor writes all of its storage."""
    return bool(tensor.numel() * tensor.element_size() >= tensor.untyped_storage().nbytes())


def blank(size: int) -> Any:
    """Allocate a shadow's storage."""
    if size < _MAPPED_BYTES:
        return torch.empty(size, dtype=torch.uint8, device=HOST).untyped_storage()
    with lock:
        return torch.frombuffer(mappings.buffer_of(size), dtype=torch.uint8).untyped_storage()


def shadow_holding(values: Any, like: Any, synthetic: bool) -> ShadowStorage:
    """A shadow for the storage of `like`, which covers it, with a copy of the host tensor `values`."""
    shadow, data = ShadowStorage(like.dtype, synthetic), blank(like.untyped_storage().nbytes())
    ShadowView(like, None).within(data).copy_(values)
    shadow.store(data)
    return shadow
