"""Builds the function that stands in a patched one's place, and that code which inspects it cannot tell from it."""

from __future__ import annotations

import functools
import inspect
from types import FunctionType
from typing import Any, Callable

import torch

from ..compat import compiler
from ..inspect.sites import is_probe

_SKIPPED = " (skipped like importlib._bootstrap)"
_is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", lambda: False)

# While torch.compile traces, the original is called directly, so that graphs stay as they would have been.
_SOURCE = """
def make(_original_, _target_, _defaults_):
    def patched({parameters}):
        if _is_compiling():
            return _original_({everything})
        return _target_.call({given})
    return patched
"""


def hide_from_warnings(function: Callable[..., Any]) -> None:
    """Keep a function out of the frames that a warning counts. Only files named like the importer's are skipped."""
    function = getattr(function, "__func__", function)
    if isinstance(function, FunctionType):
        file = function.__code__.co_filename
        if is_probe(file) and not file.endswith(_SKIPPED):
            function.__code__ = function.__code__.replace(co_filename=file + _SKIPPED)


def wrapper_of(original: Any, target: Any) -> FunctionType:
    """Make a function that has the original's own parameters, and passes its arguments to `target.call`.

    Scripts read `__code__.co_varnames` and `getfullargspec`, neither of which follows `__wrapped__`. Required arguments
    are passed on by position, and optional ones by name unless they have their default.
    """
    model = original if isinstance(original, FunctionType) else lambda *args, **kwargs: None
    code = model.__code__
    names, rest, extra = inspect.getargs(code)
    positional, named = names[: code.co_argcount], names[code.co_argcount :]
    defaults = {**dict(zip(positional[::-1], (model.__defaults__ or ())[::-1])), **(model.__kwdefaults__ or {})}
    by_position = [
        name for n, name in enumerate(positional) if rest or n < code.co_posonlyargcount or name not in defaults
    ]
    by_name = ", ".join(f"{name}={name}" for name in names if name not in by_position)
    starred, double_starred = [f"*{rest}"] * bool(rest), [f"**{extra}"] * bool(extra)
    positional[code.co_posonlyargcount : code.co_posonlyargcount] = ["/"] * bool(code.co_posonlyargcount)
    source = _SOURCE.format(
        parameters=", ".join([*positional, *(starred or ["*"] * bool(named)), *named, *double_starred]),
        everything=", ".join(filter(None, [*by_position, *starred, by_name, *double_starred])),
        given=", ".join(
            [*by_position, *starred, *[f"**_given(_defaults_, {by_name})"] * bool(by_name), *double_starred]
        ),
    )
    patched = _maker(source)(original, target, defaults)
    patched.__code__ = patched.__code__.replace(co_name=code.co_name if model is original else "patched")
    patched.__defaults__, patched.__kwdefaults__ = model.__defaults__, model.__kwdefaults__
    functools.update_wrapper(patched, original)
    compiler.skip(patched.__code__)
    compiler.script_like(original, patched)
    return patched


@functools.lru_cache(maxsize=None)
def _maker(source: str) -> Callable[..., FunctionType]:
    made: dict[str, Any] = {}
    exec(compile(source, __file__ + _SKIPPED, "exec"), globals(), made)
    return made["make"]


def _given(defaults: dict[str, Any], /, **arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in defaults or value is not defaults[name]}
