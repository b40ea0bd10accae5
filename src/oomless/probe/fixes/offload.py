"""Moves saved activations to CPU RAM while a GPU holds more than a budget, so that only large batches pay."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..compat.tensors import base_of, bytes_of, storage_of, version
from .costs import Costs
from .outcomes import applied, declined
from .saving import Saved, SavedTensor, TensorLayout, is_ordinary, saving

FIX = "offload_above"
_SMALLEST = 64 << 10
_LARGEST_SURROUNDING = 4  # a slice of a storage many times its size belongs to something that stays on the GPU


class _OffloadedStorage:
    """Where one storage waits for backward. Several operators may have saved it."""

    def __init__(self, storage: Any) -> None:
        self.source = StorageWeakRef(storage)
        self.size, self.device = storage.nbytes(), storage.device
        self.on_host = False
        self.host: Any = None  # stays None in a rehearsal that only counts
        self.fetched: Any = None


class _Offloaded:
    def __init__(self, offloader: Offloader, place: _OffloadedStorage, tensor: Any) -> None:
        self._offloader, self._place, self._layout = offloader, place, TensorLayout(tensor)

    def get(self) -> Any:
        return self._layout.over(self._offloader.fetch(self._place))


class _Staying(SavedTensor):
    def __init__(self, tensor: Any, place: _OffloadedStorage) -> None:
        super().__init__(tensor)
        self._place = place  # so that the next operator to save it makes no needless copy


class Offloader:
    def __init__(self, budget: int, costs: Costs) -> None:
        self._budget, self._costs = budget, costs
        self._places: weakref.WeakValueDictionary[tuple[int, int], _OffloadedStorage] = weakref.WeakValueDictionary()
        self._latest: weakref.WeakValueDictionary[Any, _OffloadedStorage] = weakref.WeakValueDictionary()  # by device
        self._unasked: dict[Any, int] = {}  # by device
        self._lock = threading.Lock()

    def begin_pass(self) -> saving:
        self._unasked.clear()
        return saving(self.save)

    def save(self, tensor: Any) -> Saved:
        if not tensor.is_cuda or _is_weight(tensor):
            return SavedTensor(tensor)
        if not is_ordinary(tensor):
            declined(FIX, "sparse, nested and subclassed tensors", "their layout could not be restored exactly")
            return SavedTensor(tensor)
        storage = storage_of(tensor)
        if not _SMALLEST <= storage.nbytes() <= _LARGEST_SURROUNDING * tensor.numel() * tensor.element_size():
            return SavedTensor(tensor)
        key = (storage.data_ptr(), version(tensor))
        with self._lock:
            place = self._places.get(key)
        if place is None or place.source.expired():
            place = self._place(storage)
            with self._lock:
                self._places[key] = place
        return _Offloaded(self, place, tensor) if place.on_host else _Staying(tensor, place)

    def _place(self, storage: Any) -> _OffloadedStorage:
        place = _OffloadedStorage(storage)
        if self._has_room(place) or torch.cuda.is_current_stream_capturing():
            return place
        if self._costs.totals.host_is_real:
            # Pageable: the allocator of pinned memory rounds sizes up to powers of two, and never gives them back.
            place.host = bytes_of(storage).cpu()
        place.on_host = True
        self._costs.offloaded(place.size)
        weakref.finalize(place, self._costs.freed, place.size).atexit = False
        applied(FIX)
        return place

    def _has_room(self, place: _OffloadedStorage) -> bool:
        """Whether the storage may stay on the GPU within the budget.

        Asking the allocator is slow, so it is asked again only once a good part of the room has been saved into.
        """
        unasked = self._unasked.get(place.device, 0) - place.size
        if unasked < 0:
            allocated = torch.cuda.memory_stats_as_nested_dict(place.device)["allocated_bytes"]["all"]["current"]
            unasked = (self._budget - allocated) // 8
        self._unasked[place.device] = unasked
        return unasked >= 0

    def fetch(self, place: _OffloadedStorage) -> Any:
        """Bring a storage back.

        The latest fetched storage stays on its GPU, because the next operator often needs it too.
        """
        if place.fetched is None:
            latest = self._latest.get(place.device)
            if latest is not None:
                latest.fetched = None
            fetched = torch.empty(place.size, dtype=torch.uint8, device=place.device)
            place.fetched = fetched if place.host is None else fetched.copy_(place.host)
            self._latest[place.device] = place
            self._costs.fetched(place.size)
        return place.fetched


def _is_weight(tensor: Any) -> bool:
    base = base_of(tensor)
    return isinstance(base, torch.nn.Parameter) or type(base.grad_fn).__name__ == "BroadcastBackward"
