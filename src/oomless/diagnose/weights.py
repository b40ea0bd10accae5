"""Says which pretrained weights and kernels a rehearsal did without."""

from __future__ import annotations

from ..probe.events.weights import KernelLeftOut, WeightsReplaced
from ..record.model import Record
from ..sizes import format_size
from .gaps import gap
from .model import Gap


def _replaced(record: Record) -> list[WeightsReplaced]:
    return list({each.source: each for each in record.of(WeightsReplaced)}.values())


def notes(record: Record) -> list[str]:
    found = [
        f"The weights of {each.source} are not on disk, so {format_size(each.size_bytes)} of placeholders stood in. "
        "The real run needs them."
        for each in _replaced(record)
        if each.size_bytes is not None
    ]
    if kernels := sorted({each.name for each in record.of(KernelLeftOut)}):
        found.append(
            f"It was rehearsed without the Hub's {', '.join(kernels)}. "
            "PyTorch's own operators stood in, and usually take more memory."
        )
    return found


def weight_gaps(record: Record) -> list[Gap]:
    return [gap("unknown_weights", each.site, url=each.source) for each in _replaced(record) if each.size_bytes is None]
