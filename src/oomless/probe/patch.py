"""Puts the probe's code around functions of torch."""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any, Callable

import torch

from .sites import is_probe

_SKIPPED = " (skipped like importlib._bootstrap)"
_is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: False)


def hide_from_warnings(function: Callable[..., Any]) -> None:
    """A warning names its caller's line, and in counting frames skips only those of files named like the importer's."""
    function = getattr(function, "__func__", function)
    if isinstance(function, FunctionType):
        file = function.__code__.co_filename
        if is_probe(file) and not file.endswith(_SKIPPED):
            function.__code__ = function.__code__.replace(co_filename=file + _SKIPPED)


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

    hide_from_warnings(patched)
    hide_from_warnings(wrapper)
    setattr(owner, name, patched)
    # pickle finds a function by its module and name, and insists that it is the same object.
    home = sys.modules.get(getattr(original, "__module__", None) or "")
    if not isinstance(owner, type) and getattr(home, name, None) is original:
        setattr(home, name, patched)
