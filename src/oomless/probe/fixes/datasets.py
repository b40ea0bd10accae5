"""Keeps one copy of a dataset's large containers on the machine.

A container that only the dataset refers to is replaced for good, and its memory freed. One that the script can also
reach another way might be changed through that, so it stays, and each set of workers is lent a shared copy of it as
it is when they start: what they would have got from fork or from pickle.
"""

from __future__ import annotations

import functools
import gc
import os
import sys
import weakref
from typing import Any, Callable

from ..guard import guarded
from ..hooks import targets
from ..settings import Settings
from ..shared.region import give_heap_back
from ..shared.replace import Found, find_containers
from .aliases import has_part_in, reachable_from, user_globals
from .outcomes import applied, declined
from .proxies import FIX, UnchangingReader, proxy_for, without_proxies

_FEWEST_OBJECTS = 5000
_forking = False
_looked_at: weakref.WeakSet[Any] = weakref.WeakSet()  # loaders without workers


def install(plan: dict[str, Any], settings: Settings) -> None:
    targets.START_WORKERS.intercept(_start_workers)
    targets.START_ALONE.intercept(_start_alone)
    targets.FETCH_BY_INDEX.intercept(_fetch)
    targets.FETCH_FROM_STREAM.intercept(_fetch)
    targets.SAVE.intercept(_save)
    os.register_at_fork(after_in_child=_after_fork)


def _start_workers(original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    global _forking
    lent: list[Found] = []
    try:
        if not _share(loader, lent):  # after a fault, nothing says that a loan is safe
            _take_back(lent)
        _forking = True
        original(iterator, loader, *args, **kwargs)
    finally:
        _forking = False
        _take_back(lent)


def _take_back(lent: list[Found]) -> None:
    for found in lent:
        found.put(found.container)


def _start_alone(original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    """Share the dataset of a loader without workers, since ranks have copies too."""
    if loader not in _looked_at:
        _looked_at.add(loader)
        _share(loader, None)
    original(iterator, loader, *args, **kwargs)


def _after_fork() -> None:
    if _forking:
        gc.freeze()  # a collection writes to every object that it visits, which copies their pages


@guarded
def _share(loader: Any, lent: list[Found] | None) -> bool:
    containers = [found for found in find_containers(loader.dataset) if found.objects >= _FEWEST_OBJECTS]
    sizes = {}
    for found in containers:
        _add_globals(found)
        owned = sys.getrefcount(found.container) == len(found.places) + 2  # and `found`, and this call
        if owned or lent is not None:
            sizes[found.path] = _replace(found, owned, lent)
    while lent and (exposed := _exposed(loader, lent)):
        _take_back(exposed)
        for found in exposed:
            declined(FIX, _name(found), "workers could change its items through something that is not shared")
        lent[:] = [found for found in lent if all(found is not each for each in exposed)]
    for found in lent or ():
        detail = "for workers only, as other parts of the script refer to it or to its items"
        applied(FIX, _name(found), sizes[found.path], detail)
    if containers:
        del containers, found
        give_heap_back()
    return True


def _exposed(loader: Any, lent: list[Found]) -> list[Found]:
    reachable = reachable_from(loader)
    return [found for found in lent if has_part_in(found.container, reachable)]


def _name(found: Found) -> str:
    return found.path.replace("._target", "")  # a proxy that gave way is shared again


def _replace(found: Found, owned: bool, lent: list[Found] | None) -> int:
    """Put a shared copy in the container's place, for good or on loan, and return its size."""
    table = found.table()
    if table is None:
        declined(FIX, found.path, str(found.obstacle))
        return 0
    proxy, size = proxy_for(_name(found), found.container, table), len(table.data)
    if owned and not table.contents.aliased:
        found.put(proxy)
        found.container = None
        applied(FIX, _name(found), size)
    elif lent is not None:
        lent.append(found)
        found.put(proxy)
    return size


def _fetch(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Fetch a batch, and look for forbidden changes before it leaves the worker."""
    batch = original(*args, **kwargs)
    for reader in list(UnchangingReader.all):
        reader.end_batch()
    return batch


def _save(original: Callable[..., None], content: Any, *args: Any, **kwargs: Any) -> None:
    original(without_proxies(content), *args, **kwargs)


def _add_globals(found: Found) -> None:
    """Find the container's global names, to be replaced too, so that all still see one and the same."""
    for names in user_globals():
        places = [name for name, value in list(names.items()) if value is found.container]
        found.places += [functools.partial(names.__setitem__, name) for name in places]
