"""Looks inside items: whether a pickled copy can stand in for them, and whether anything else refers to them.

Items are taken many at a time and level by level, so that nearly all the work is done in C.
"""

from __future__ import annotations

import collections
import enum
import gc
import pathlib
import sys
import types
from dataclasses import dataclass
from typing import Any

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type}  # grows as other immutable types are met
_PLAIN = {list, tuple, dict, bytearray, collections.OrderedDict, types.SimpleNamespace}  # so does this
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__del__")
_HEAP_TYPE = 1 << 9


@dataclass
class Contents:
    objects: int = 0
    mutable: bool = False
    aliased: bool = False  # something mutable inside has a second referrer
    foreign: str | None = None  # a type whose copy may not behave as it does

    def add(self, items: list[Any], referrers: int) -> None:
        """`referrers` is how many references to each item the caller accounts for, with that of this list."""
        seen: set[int] = set()
        level = items
        while level and self.foreign is None:
            self.objects += len(level)
            self.foreign = next((kind.__name__ for kind in set(map(type, level)) if not _is_known(kind)), None)
            level = [each for each in level if type(each) not in _ATOMS]
            self.mutable = self.mutable or not all(isinstance(each, tuple) for each in level)
            self.foreign = self.foreign or _odd_array(level)
            shared = _referred_to(level, referrers)
            self.aliased = self.aliased or not all(map(_is_constant, shared)) or _has_view(level)
            if shared:  # only these can be met twice, or form a cycle
                level = list({id(each): each for each in level if id(each) not in seen}.values())
                seen.update(map(id, shared))
            level, referrers = gc.get_referents(*level), 1  # its parent
            del shared


def is_held(items: list[Any], referrers: int) -> bool:
    """Whether others refer to something mutable in these freshly unpickled items."""
    level = [each for each in items if type(each) not in _ATOMS]
    while level:
        if not all(map(_is_constant, _referred_to(level, referrers))):
            return True
        level, referrers = [each for each in gc.get_referents(*level) if type(each) not in _ATOMS], 1
    return False


def _referred_to(level: list[Any], referrers: int) -> list[Any]:
    """Those with more references than that of `level` and `referrers` others."""
    most = _ALONE + referrers
    if not level or max(map(sys.getrefcount, level)) <= most:
        return []
    counts = list(map(sys.getrefcount, level))
    return [each for each, count in zip(level, counts) if count > most]


_ALONE = max(map(sys.getrefcount, [object()]))


def _is_constant(value: Any) -> bool:
    return type(value) in _ATOMS or (isinstance(value, tuple) and all(map(_is_constant, value)))


def _arrays(level: list[Any]) -> list[Any]:
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    return [each for each in level if type(each) is array] if array in _PLAIN else []


def _odd_array(level: list[Any]) -> str | None:
    odd = any(each.dtype.hasobject or not each.flags.forc for each in _arrays(level))
    return "ndarray of objects or with gaps" if odd else None


def _has_view(level: list[Any]) -> bool:
    return any(type(each.base) is type(each) for each in _arrays(level))


def is_atom(kind: type) -> bool:
    """Whether values of this type never change. It holds for all such types in items that have been added."""
    return kind in _ATOMS


def _is_known(kind: type) -> bool:
    if kind in _ATOMS or kind in _PLAIN:
        return True
    numpy = sys.modules.get("numpy")
    scalars = (numpy.number, numpy.bool_, numpy.character) if numpy else ()
    if issubclass(kind, (type, enum.Enum, pathlib.PurePath, *scalars)) or kind.__module__ in ("datetime", "decimal"):
        _ATOMS.add(kind)
    elif (numpy and kind is numpy.ndarray) or _is_record(kind):
        _PLAIN.add(kind)
    return kind in _ATOMS or kind in _PLAIN


def _is_record(kind: type) -> bool:
    """A named tuple, or a class written in Python that holds only its attributes."""
    bases = [base for base in kind.__mro__ if base not in (object, tuple)]
    special = (*_PICKLING, "__getitem__", "__iter__", "__call__")
    written_in_python = all(base.__flags__ & _HEAP_TYPE and "__module__" in vars(base) for base in bases)
    return bool(bases) and written_in_python and not any(name in vars(base) for base in bases for name in special)
