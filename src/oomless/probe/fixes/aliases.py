"""Finds out whether a worker could reach a container's own items, beside the shared copy that it is lent.

A change made that way would not show in the copy, and nothing could notice it.
"""

from __future__ import annotations

import gc
import itertools
import sys
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, Iterable, Iterator

from ..inspect.sites import is_user
from ..shared.contents import is_atom

_CLOSED = (type, ModuleType, FrameType, CodeType)
_CHUNK = 4096


def user_globals() -> Iterator[dict[str, Any]]:
    for module in {id(each): each for each in list(sys.modules.values())}.values():
        names = vars(module) if type(module) is ModuleType else {}
        if is_user(str(names.get("__file__") or "<string>")):
            yield names


def reachable_from(loader: Any) -> set[int]:
    """The ids of all that can change and that the loader leads to, or a global that a user's function names."""
    roots = [names[name] for names in user_globals() for name in _used_by_functions(names) if name in names]
    return set(itertools.chain.from_iterable(_changeable_ids([loader, *roots])))


def has_part_in(container: Any, reachable: set[int]) -> bool:
    items = iter(container.values() if isinstance(container, dict) else container)
    chunks = iter(lambda: list(itertools.islice(items, _CHUNK)), [])
    levels = itertools.chain.from_iterable(map(_changeable_ids, chunks))
    return id(container) in reachable or not all(map(reachable.isdisjoint, levels))


def _changeable_ids(level: list[Any]) -> Iterator[Iterable[int]]:
    """Walk level by level, so that nearly all the work is done in C."""
    seen: set[int] = set()
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    while level:
        closed = {kind for kind in set(map(type, level)) if issubclass(kind, _CLOSED) or is_atom(kind)}
        new = {id(each): each for each in level if type(each) not in closed and id(each) not in seen}
        seen.update(new)
        yield (key for key, each in new.items() if not issubclass(type(each), tuple))
        level = gc.get_referents(*(each for each in new.values() if type(each) is not FunctionType))
        level += [each.base for each in new.values() if type(each) is array]
        for function in (each for each in new.values() if type(each) is FunctionType):
            level += [function.__closure__, function.__defaults__]


def _used_by_functions(names: dict[str, Any]) -> set[str]:
    values = list(names.values())
    members = [member for each in values if issubclass(type(each), type) for member in vars(each).values()]
    codes = [each.__code__ for each in [*values, *members] if type(each) is FunctionType and each.__globals__ is names]
    for code in codes:  # which grows as inner functions are found
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    return {name for code in codes for name in code.co_names}
