"""A batch that can be served again, whatever the job does to the copies that it gets."""

from __future__ import annotations

import copy
from typing import Any

from ...compat.tensors import version
from ...inspect.sizes import size_of, tensor_shapes, tensors_in


class CachedBatch:
    """Copies share their tensors' memory, unless the job is known to change tensors in place."""

    def __init__(self, indices: Any, batch: Any, clone: bool) -> None:
        self.indices, self._clone = indices, clone
        self._batch = _copy(batch, clone)
        self._versions = self._current_versions()
        self.shapes = tensor_shapes(batch)
        self.bytes = size_of(batch).bytes

    @property
    def spoilt(self) -> bool:
        return self._versions != self._current_versions()

    def serve(self) -> Any:
        return _copy(self._batch, self._clone)

    def _current_versions(self) -> list[int]:
        return [version(tensor) for tensor in tensors_in(self._batch)]


def _copy(batch: Any, clone: bool) -> Any:
    """Copy a batch's containers, and with `clone` its tensors.

    The job may move a batch to the GPU in place, and a shared container would then keep it there.
    """
    tensors = {id(tensor): tensor.detach().clone() if clone else tensor.detach() for tensor in tensors_in(batch)}
    return copy.deepcopy(batch, tensors)
