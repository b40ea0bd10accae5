"""Keeps torch.compile from compiling the probe's own frames, which run wherever a graph breaks."""

from __future__ import annotations

import gc
import sys
from types import CodeType, FunctionType
from typing import Callable, Iterator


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
