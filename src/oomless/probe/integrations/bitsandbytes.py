"""bitsandbytes."""

from __future__ import annotations

from typing import Any

from ..channel import emit
from ..events.gpu import ManagedMemory
from ..hooks.patch import Interceptor
from . import Integration


def _get_paged(proceed: Interceptor, *args: Any, **kwargs: Any) -> Any:
    """A paged optimizer keeps its state in managed memory, of which PyTorch's allocator knows nothing."""
    tensor = proceed(*args, **kwargs)
    emit(ManagedMemory(tensor.numel() * tensor.element_size()))
    return tensor


INTEGRATION = Integration(
    stand_ins={"bitsandbytes.functional:get_paged": _get_paged},
    trainers=("bitsandbytes",),
    memory={
        "bitsandbytes:Params4bit": lambda weight: {"parameters": vars(weight).get("quant_state")},
        "bitsandbytes:Int8Params": lambda weight: {"parameters": [vars(weight).get(name) for name in ("CB", "SCB")]},
    },
)
