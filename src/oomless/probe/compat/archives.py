"""The writer of the archives that `torch.save` makes."""

from __future__ import annotations

from typing import Any

import torch

# Before torch 2.5 every record is written in full.
CAN_LEAVE_HOLES = hasattr(torch._C.PyTorchFileWriter, "write_record_metadata")


class SparseWriter:
    """Stands in front of a writer, and only makes room for the storages whose addresses are in `unknown`."""

    def __init__(self, writer: Any, unknown: set[int]) -> None:
        self._writer, self._unknown = writer, unknown

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)

    def write_record(self, name: str, data: Any, size: int) -> None:
        if isinstance(data, torch.UntypedStorage) and data.data_ptr() in self._unknown:
            self._unknown.remove(data.data_ptr())
            self._writer.write_record_metadata(name, size)
        else:
            self._writer.write_record(name, data, size)
