"""Puts the probe's code around functions of torch."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

import torch

_is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: False)


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace `owner.name` with a function that calls `wrapper(original, *args, **kwargs)`.

    While torch.compile traces, the original is called directly, so that graphs stay as they would have been.
    """
    original = getattr(owner, name)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return original(*args, **kwargs)
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, patched)
    # pickle finds a function by its module and name, and insists that it is the same object.
    home = sys.modules.get(getattr(original, "__module__", None) or "")
    if not isinstance(owner, type) and getattr(home, name, None) is original:
        setattr(home, name, patched)
