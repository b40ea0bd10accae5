"""Gets hold of what a running `for` loop iterates over. Python offers no way to, so this reads the frame's stack."""

from __future__ import annotations

import ctypes
import dis
import functools
import gc
import sys
import weakref
from types import CodeType, FrameType, GeneratorType
from typing import Any, Callable, Iterator

from .feature import Feature
from .tracing import run_traced

_EXTENDED_ARG = dis.opmap["EXTENDED_ARG"]
_WRAPPERS = (enumerate, zip, map, GeneratorType, FrameType)
_WORD = 8
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_LAST_STEPS = ("RETURN_", "RAISE_", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")


def next_operation(frame: FrameType) -> str:
    code, at = frame.f_code.co_code, frame.f_lasti
    while code[at] == _EXTENDED_ARG:
        at += 2
    while at and dis.opname[code[at]] == "CACHE":
        at -= 2
    return dis.opname[code[at]]


def loop_iterator(frame: FrameType) -> Any:
    """The iterator of the `for` loop at whose head a trace function has stopped the frame.

    None where that cannot be told.
    """
    return top_of_stack(frame) if next_operation(frame) == "FOR_ITER" else None


def top_of_stack(frame: FrameType) -> Any:
    """As `loop_iterator`, for a frame that has been stopped at the first line of the loop's body too."""
    if sys.implementation.name != "cpython":
        return None
    if sys.version_info < (3, 11):
        return gc.get_referents(frame)[-1]
    if sys.version_info >= (3, 15) or ctypes.sizeof(ctypes.c_void_p) != _WORD:
        return None
    return _read_stack(frame)


def _read_stack(frame: FrameType) -> Any:
    """Read the top of the frame's value stack. See `struct _PyInterpreterFrame` in CPython's headers."""
    inner = _word(id(frame) + object.__basicsize__ + _WORD)
    if _word(inner + (5 if sys.version_info < (3, 12) else 6) * _WORD) != id(frame):
        return None
    if sys.version_info >= (3, 14):
        address = _word(_word(inner + 8 * _WORD) - _WORD) & ~3  # the low bits are tags
    else:
        depth = ctypes.c_int.from_address(inner + 8 * _WORD).value
        address = _word(inner + (8 + depth) * _WORD) if depth > 0 else 0
    return ctypes.cast(address, ctypes.py_object).value if address else None


def running_iterator(frame: FrameType, line: int) -> Any:
    """The iterator of the `for` loop that starts at this line, in a frame that is anywhere inside that loop."""
    code, version = frame.f_code, sys.version_info
    depth = next((depth for at, end, depth in _loops_in(code).get(line, ()) if at < frame.f_lasti < end), 0)
    if (
        not depth
        or sys.implementation.name != "cpython"
        or version >= (3, 15)
        or ctypes.sizeof(ctypes.c_void_p) != _WORD
    ):
        return None
    if version < (3, 11):
        stack = _word(id(frame) + 8 * _WORD)
    else:
        inner = _word(id(frame) + object.__basicsize__ + _WORD)
        if _word(inner + (5 if version < (3, 12) else 6) * _WORD) != id(frame):
            return None
        variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
        stack = inner + ((9 if version < (3, 14) else 10) + variables) * _WORD
    address = _word(stack + (depth - 1) * _WORD) & ~3
    found = ctypes.cast(address, ctypes.py_object).value if address else None
    return found if hasattr(type(found), "__next__") else None


@functools.lru_cache(maxsize=None)
def _loops_in(code: CodeType) -> dict[int, list[tuple[int, int, int]]]:
    """By line, where each `for` loop starts and ends in the bytecode, and the stack's depth with its iterator on top.

    Only the code that is reached without an exception is followed.
    """
    steps = list(dis.get_instructions(code))
    index, starts = {step.offset: at for at, step in enumerate(steps)}, dict(dis.findlinestarts(code))
    first = next((at for at, step in enumerate(steps) if step.opname in ("RESUME", "GEN_START")), 0)
    depths: dict[int, int] = {}
    waiting = [(first + (steps[first].opname == "GEN_START"), 0)]
    while waiting:
        at, depth = waiting.pop()
        if at in depths or at >= len(steps):
            continue
        step, depths[at] = steps[at], depth
        if step.opcode in _JUMPS and not step.opname.startswith("SETUP_"):
            waiting.append((index[step.argval], depth + dis.stack_effect(step.opcode, step.arg, jump=True)))
        if not step.opname.startswith(_LAST_STEPS):
            waiting.append((at + 1, depth + dis.stack_effect(step.opcode, step.arg, jump=False)))
    loops: dict[int, list[tuple[int, int, int]]] = {}
    line = 0
    for at, step in enumerate(steps):
        line = starts.get(step.offset) or line
        if step.opname == "FOR_ITER" and at in depths:
            loops.setdefault(line, []).append((step.offset, step.argval, depths[at]))
    return loops


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def sources(iterator: Any, depth: int = 6) -> Iterator[Any]:
    """The iterators under `enumerate`, `zip`, progress bars and other generators, and those generators."""
    if hasattr(type(iterator), "__next__"):
        yield iterator
    if depth and isinstance(iterator, _WRAPPERS):
        for part in gc.get_referents(iterator):
            in_zip = isinstance(iterator, (zip, map)) and type(part) is tuple
            for each in part if in_zip else [part]:
                if isinstance(each, FrameType) and each is not getattr(iterator, "gi_frame", None):
                    continue
                yield from sources(each, depth - 1)


def generator_of(frame: FrameType) -> Callable[[], FrameType | None]:
    """A way back to a generator's frame that does not keep its variables alive."""
    find = getattr(ctypes.pythonapi, "PyFrame_GetGenerator", None)
    if find is None:  # before Python 3.11 a generator that is dropped runs to its end, which a tracer sees
        return lambda: frame
    find.restype = ctypes.py_object
    reference = weakref.ref(find(ctypes.py_object(frame)))
    return lambda: getattr(reference(), "gi_frame", None)


def _self_test() -> bool:
    iterator, found, inside = iter([1, 2]), [], []

    def loop() -> None:
        for _ in iterator:
            inside.append(running_iterator(sys._getframe(), loop.__code__.co_firstlineno + 1))

    run_traced(loop, lambda frame: found.append(loop_iterator(frame)))
    return (
        inside == [iterator] * 2
        and any(each is iterator for each in found)
        and all(each in (None, iterator) for each in found)
    )


FEATURE = Feature("loop iterators", _self_test)
