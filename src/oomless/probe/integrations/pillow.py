"""Pillow."""

from __future__ import annotations

import os
from typing import Any

from ..hooks.patch import Interceptor
from ..observe.phases import counts
from . import Integration

_NEAREST = 0


def _resize(proceed: Interceptor, image: Any, *args: Any, **kwargs: Any) -> Any:
    """Filtering takes half the time of a usual pipeline, and a search for the largest sample has no use for it."""
    from ..rehearse.batches.work import Search

    if not Search.is_running:
        return proceed(image, *args, **kwargs)
    if len(args) > 1:
        return proceed(image, args[0], _NEAREST, *args[2:], **kwargs)
    return proceed(image, *args, **{**kwargs, "resample": _NEAREST})


def _decode(proceed: Interceptor, image: Any) -> Any:
    """Where unlike photographs gave samples of one size, only a header can give another. The rest stay blank."""
    from ..rehearse.batches.work import Search

    if Search.is_uniform and image.format == "JPEG" and image.tile:
        image.load_prepare()
        image.tile = []
    return proceed(image)


def _save(proceed: Interceptor, image: Any, fp: Any, *args: Any, **kwargs: Any) -> Any:
    """Synthetic values are noise, which is slow to compress."""
    is_result = counts.backwards and isinstance(fp, (str, os.PathLike)) and str(fp).endswith(".png")
    return proceed(image, fp, *args, **({"compress_level": 0, **kwargs} if is_result else kwargs))


INTEGRATION = Integration(
    stand_ins={
        "PIL.Image:Image.resize": _resize,
        "PIL.ImageFile:ImageFile.load": _decode,
        "PIL.Image:Image.save": _save,
    }
)
