"""Keeps the probe's own frames from torch.compile, which meets them wherever a graph breaks, and from TorchScript."""

from __future__ import annotations

import gc
import sys
from types import CodeType, FunctionType
from typing import Any, Callable, Iterator


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def skip(code: CodeType) -> None:
    """Have a function run as it is. The compiler may still trace it as a part of its caller."""
    skip_code = getattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code", None)
    for each in _with_inner(code) if skip_code else ():
        skip_code(each)  # type: ignore[misc]


def skip_files(is_skipped: Callable[[str], bool]) -> None:
    for each in gc.get_objects():
        if type(each) is FunctionType and is_skipped(each.__code__.co_filename):
            skip(each.__code__)


def script_like(original: Any, patched: Any) -> None:
    """Have TorchScript treat a patched function as the original. It knows some functions by identity, as operators."""
    builtins = sys.modules.get("torch.jit._builtins")
    if builtins and (operator := builtins._find_builtin(original)):
        builtins._register_builtin(patched, operator)
    elif isinstance(original, FunctionType) and not hasattr(original, "__prepare_scriptable__"):
        patched.__prepare_scriptable__ = lambda: original
