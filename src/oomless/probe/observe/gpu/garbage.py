"""Finds what only reference cycles keep alive, as the collector would, but frees nothing and runs no finaliser."""

from __future__ import annotations

import collections
import contextlib
import gc
import sys
from typing import Any, Iterator


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Our own many objects must not set off a collection, which would free the job's garbage before its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def uncollected() -> list[Any]:
    """The objects that the next full collection would free."""
    objects = gc.get_objects()
    counts = list(map(sys.getrefcount, objects))
    own = max(map(sys.getrefcount, [object()]))
    internal = collections.Counter(map(id, gc.get_referents(*objects)))
    alive = [each for each, count in zip(objects, counts) if count - own > internal[id(each)]]
    dead = dict(zip(map(id, objects), objects))
    while alive:
        alive = gc.get_referents(*[dead.pop(id(each)) for each in alive if id(each) in dead])
    return list(dead.values())
