"""Reads a pickle of plain data, and refuses any other.

`pickle.Unpickler` with `find_class` refused would run no code either, but one damaged byte can make it fill tens of
gigabytes (its memo is an array as long as the highest index), and nested tuples as keys can hang or crash it. This
knows only the opcodes for lists, dicts, text and numbers, and reads tuples as lists, which cannot be keys.
"""

from __future__ import annotations

import pickle
import struct
from typing import Any


class NotPlainData(ValueError):
    """The pickle asks for a class or a function."""


def _codes(*opcodes: bytes) -> list[int]:
    return [opcode[0] for opcode in opcodes]


_BINGET, _LONG_BINGET, _MEMOIZE, _MARK = _codes(pickle.BINGET, pickle.LONG_BINGET, pickle.MEMOIZE, pickle.MARK)
_EMPTY_DICT, _SETITEMS, _APPENDS, _STOP = _codes(pickle.EMPTY_DICT, pickle.SETITEMS, pickle.APPENDS, pickle.STOP)
_SETITEM, _APPEND, _TUPLE, _LONG1 = _codes(pickle.SETITEM, pickle.APPEND, pickle.TUPLE, pickle.LONG1)
_PUTS = _codes(pickle.BINPUT, pickle.LONG_BINPUT)
_NUMBERS = _codes(pickle.BININT, pickle.BININT1, pickle.BININT2, pickle.BINFLOAT)
_STRINGS = _codes(pickle.SHORT_BINUNICODE, pickle.BINUNICODE, pickle.SHORT_BINBYTES, pickle.BINBYTES)
_CONSTANTS = {pickle.NONE[0]: None, pickle.NEWTRUE[0]: True, pickle.NEWFALSE[0]: False}
_SEQUENCES = {
    pickle.EMPTY_LIST[0]: 0, pickle.EMPTY_TUPLE[0]: 0, pickle.TUPLE1[0]: 1, pickle.TUPLE2[0]: 2, pickle.TUPLE3[0]: 3,
}  # fmt: skip
_CLASSES = _codes(pickle.GLOBAL, pickle.STACK_GLOBAL, pickle.INST, pickle.EXT1, pickle.EXT2, pickle.EXT4)
_ARGUMENTS = {
    code: struct.Struct(form)
    for form, codes in {
        "B": _codes(
            pickle.BINPUT, pickle.BININT1, pickle.LONG1, pickle.SHORT_BINUNICODE, pickle.SHORT_BINBYTES, pickle.PROTO
        ),
        "<H": _codes(pickle.BININT2),
        "<I": _codes(pickle.LONG_BINGET, pickle.LONG_BINPUT, pickle.BINUNICODE, pickle.BINBYTES),
        "<i": _codes(pickle.BININT),
        "<Q": _codes(pickle.FRAME),
        ">d": _codes(pickle.BINFLOAT),
    }.items()
    for code in codes
}


def unpickle(data: bytes) -> Any:
    """Load plain data. Raises NotPlainData, or ValueError if the pickle is damaged."""
    try:
        return _run(data)
    except (LookupError, TypeError, AttributeError, struct.error) as error:
        raise ValueError("damaged pickle") from error


def _run(data: bytes) -> Any:
    """Run the pickle's opcodes, in one loop with the commonest first, since a snapshot has millions of them."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    at = 0
    while (code := data[at]) != _STOP:
        at += 1
        if code == _BINGET:
            stack.append(memo[data[at]])
            at += 1
        elif code == _MEMOIZE:
            memo[len(memo)] = stack[-1]
        elif argument := _ARGUMENTS.get(code):
            (value,) = argument.unpack_from(data, at)
            at += argument.size
            if code == _LONG_BINGET:
                stack.append(memo[value])
            elif code in _NUMBERS:
                stack.append(value)
            elif code == _LONG1:
                stack.append(int.from_bytes(data[at : at + value], "little", signed=True))
                at += value
            elif code in _STRINGS:
                stack.append(data[at : at + value].decode(errors="replace"))
                at += value
            elif code in _PUTS:
                memo[value] = stack[-1]
        elif code == _MARK:
            marks.append(len(stack))
        else:
            _build(code, stack, marks)
    return stack.pop()


def _build(code: int, stack: list[Any], marks: list[int]) -> None:
    if code == _EMPTY_DICT:
        stack.append({})
    elif code in (_SETITEMS, _SETITEM):
        items = _take(stack, marks.pop() if code == _SETITEMS else len(stack) - 2)
        stack[-1].update(zip(items[::2], items[1::2], strict=True))
    elif code in (_APPENDS, _APPEND):
        items = _take(stack, marks.pop() if code == _APPENDS else len(stack) - 1)
        stack[-1].extend(items)
    elif code in _SEQUENCES or code == _TUPLE:
        stack.append(_take(stack, marks.pop() if code == _TUPLE else len(stack) - _SEQUENCES[code]))
    elif code in _CLASSES:
        raise NotPlainData
    else:
        stack.append(_CONSTANTS[code])


def _take(stack: list[Any], start: int) -> list[Any]:
    items = stack[start:]
    del stack[start:]
    return items
