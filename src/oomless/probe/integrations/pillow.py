"""Pillow."""

from __future__ import annotations

from typing import Any

from ..hooks.patch import Interceptor
from . import Integration

_NEAREST = 0


def _resize(proceed: Interceptor, image: Any, *args: Any, **kwargs: Any) -> Any:
    """Filtering takes half the time of a usual pipeline, and a search for the largest sample has no use for it."""
    from ..rehearse.batches.work import WorkMeter

    if WorkMeter.wants_only_sizes:
        args, kwargs = (
            ((args[0], _NEAREST, *args[2:]), kwargs) if args[1:] else (args, {**kwargs, "resample": _NEAREST})
        )
    return proceed(image, *args, **kwargs)


INTEGRATION = Integration(stand_ins={"PIL.Image:Image.resize": _resize})
