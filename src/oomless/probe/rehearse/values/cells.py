"""What is known of each storage on the card. Values live in host tensors, so the card's own pages stay untouched."""

from __future__ import annotations

import mmap
import threading
import weakref
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

import torch

from .switch import HOST, state

if TYPE_CHECKING:
    from .steps import Step

ELEMENT_LIMIT = 1 << 24  # larger tensors are never computed
BUDGET_BYTES = 512 << 20
_UNCOUNTED_BYTES = 1024
_MAPPED_BYTES = 64 << 10
_FILLED_AT_ONCE = mmap.MAP_PRIVATE | 0x8000  # MAP_POPULATE, which Python names from 3.10 on
_SWEEP_BYTES = 16 << 20
_SWEEP_CELLS = 512
_ARRIVALS = 1024  # for one storage, which holds a piece from each rank

lock = threading.RLock()
address_of = getattr(torch._C, "_storage_address", lambda tensor: tensor.untyped_storage()._cdata)


class Cell:
    """The contents of a storage from one write to the next.

    It holds a `step` that has yet to run, or `data`, or one `fill` for every element. With none, all is invented.
    """

    __slots__ = (
        "__weakref__",
        "chain",
        "data",
        "dtype",
        "fill",
        "invented",
        "lineage",
        "missing",
        "pins",
        "readers",
        "step",
    )

    def __init__(self, dtype: Any, invented: bool) -> None:
        self.dtype, self.invented = dtype, invented
        self.step: Step | None = None
        self.data: Any = None  # an untyped storage on the host
        self.fill: Any = None
        self.lineage = 0  # how many operators led here
        self.chain = 0  # how many of those have yet to run
        self.pins = 0  # about how many bytes they keep alive
        self.readers = 0  # steps that still need this cell
        self.missing = 0  # elements still unwritten, where a fresh storage is filled piece by piece

    def store(self, data: Any) -> None:
        self.data, self.pins = data, data.nbytes()
        budget.admit(self)


class Ref:
    """A tensor's place in a cell. It does not keep the tensor alive, which would change the card's memory."""

    __slots__ = ("cell", "conjugate", "dtype", "numel", "offset", "shape", "stride")

    def __init__(self, tensor: Any, cell: Cell | None) -> None:
        self.cell, self.dtype, self.shape, self.numel = cell, tensor.dtype, tensor.shape, tensor.numel()
        self.stride, self.offset = tensor.stride(), tensor.storage_offset()
        self.conjugate = self.dtype.is_complex and tensor.is_conj()

    @property
    def invented(self) -> bool:
        return self.numel > 0 and (self.cell is None or self.cell.invented)

    @property
    def extent(self) -> int:
        """The elements from its first to its last."""
        return int(self.numel and 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.stride)))

    def within(self, data: Any) -> Any:
        view = torch.empty(0, dtype=self.dtype, device=HOST).set_(data, self.offset, self.shape, self.stride)
        return view.conj() if self.conjugate else view


class Budget:
    """Bounds the bytes of all cells. Those used longest ago lose their values first."""

    def __init__(self) -> None:
        self.used = 0
        self._since_sweep = 0
        self._cells: OrderedDict[int, tuple[weakref.ref[Cell], int]] = OrderedDict()

    def admit(self, cell: Cell) -> None:
        size, key = cell.pins, id(cell)
        if size < _UNCOUNTED_BYTES:
            return
        with lock:
            self._cells[key] = weakref.ref(cell, lambda _: self.release(key)), size
            self.used += size
            self._since_sweep += size
            if self._since_sweep > _SWEEP_BYTES:
                self._since_sweep = 0
                table.sweep()
            while self.used > BUDGET_BYTES and len(self._cells) > 1 and not state.exact:
                self._evict()

    def touch(self, cell: Cell) -> None:
        if id(cell) in self._cells:
            with lock:
                if id(cell) in self._cells:
                    self._cells.move_to_end(id(cell))

    def release(self, key: int) -> None:
        self.used -= self._cells.pop(key, (None, 0))[1]

    def _evict(self) -> None:
        _, (reference, size) = self._cells.popitem(last=False)
        self.used -= size
        cell = reference()
        if cell is not None:
            cell.data, cell.pins, cell.invented = None, 0, True


class Table:
    """The current cell of each storage, by the address of its C++ object.

    A weak reference keeps that address from being reused, and lets the storage's memory go.
    """

    def __init__(self) -> None:
        self.cells: dict[int, Cell | None] = {}
        self.arrivals: dict[int, list[Any]] = {}  # from other processes, still to be read
        self._sweep_at = _SWEEP_CELLS

    def get(self, tensor: Any) -> Cell | None:
        address = address_of(tensor)
        if address in self.arrivals:
            for arrival in self.arrivals.pop(address, ()):
                arrival(tensor)
        return self.cells.get(address)

    def expect(self, tensor: Any, arrival: Any) -> None:
        address = address_of(tensor)
        self.put(tensor, self.cells.get(address), settled=False)
        self.arrivals[address] = [*self.arrivals.get(address, ())[-_ARRIVALS:], arrival]

    def put(self, tensor: Any, cell: Cell | None, settled: bool = True) -> None:
        address = address_of(tensor)
        if address not in self.cells:
            if len(self.cells) > self._sweep_at:
                self.sweep()
            tensor.untyped_storage()._weak_ref()  # it returns the same address
        elif settled:
            self.arrivals.pop(address, None)
        self.cells[address] = cell

    def forget(self, tensor: Any) -> None:
        address = address_of(tensor)
        if address in self.cells:
            self.put(tensor, None)

    def sweep(self) -> None:
        storages = torch.UntypedStorage
        with lock:
            for address in [address for address in list(self.cells) if storages._expired(address)]:
                del self.cells[address]
                self.arrivals.pop(address, None)
                storages._free_weak_ref(address)
            self._sweep_at = 2 * len(self.cells) + _SWEEP_CELLS


budget = Budget()
table = Table()


def on_card(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def ref_to(tensor: Any) -> Ref:
    return Ref(tensor, table.get(tensor))


def covers(tensor: Any) -> bool:
    """Whether writing the tensor writes all of its storage."""
    return bool(tensor.numel() * tensor.element_size() >= tensor.untyped_storage().nbytes())


def blank(size: int) -> Any:
    """Large cells get mappings of their own: on the heap they would leave holes that the budget cannot see."""
    if size < _MAPPED_BYTES:
        return torch.empty(size, dtype=torch.uint8, device=HOST).untyped_storage()
    return torch.frombuffer(mmap.mmap(-1, size, flags=_FILLED_AT_ONCE), dtype=torch.uint8).untyped_storage()


def cell_holding(values: Any, like: Any, invented: bool) -> Cell:
    """A cell for the storage of `like`, which covers it, with a copy of the host tensor `values`."""
    cell, data = Cell(like.dtype, invented), blank(like.untyped_storage().nbytes())
    Ref(like, None).within(data).copy_(values)
    cell.store(data)
    return cell
