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
import types
import weakref
from typing import Any, Callable

from ..guard import guarded
from ..hooks import targets
from ..inspect.sites import is_user
from ..settings import Settings
from ..shared.region import give_heap_back
from ..shared.replace import Found, find_containers
from .outcomes import applied, declined
from .proxies import FIX, UnchangingReader, proxy_for

_FEWEST_OBJECTS = 5000
_forking = False
_looked_at: weakref.WeakSet[Any] = weakref.WeakSet()  # loaders without workers


def install(plan: dict[str, Any], settings: Settings) -> None:
    targets.START_WORKERS.intercept(_start_workers)
    targets.START_ALONE.intercept(_start_alone)
    targets.FETCH_BY_INDEX.intercept(_fetch)
    targets.FETCH_FROM_STREAM.intercept(_fetch)
    os.register_at_fork(after_in_child=_after_fork)


def _start_workers(original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    global _forking
    lent: list[Found] = []
    try:
        _share(loader.dataset, lent)
        _forking = True
        original(iterator, loader, *args, **kwargs)
    finally:
        _forking = False
        for found in lent:
            found.put(found.container)


def _start_alone(original: Callable[..., None], iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    """Share the dataset of a loader without workers, since ranks have copies too."""
    if loader not in _looked_at:
        _looked_at.add(loader)
        _share(loader.dataset, None)
    original(iterator, loader, *args, **kwargs)


def _after_fork() -> None:
    if _forking:
        gc.freeze()  # a collection writes to every object that it visits, which copies their pages


@guarded
def _share(dataset: Any, lent: list[Found] | None) -> None:
    containers = [found for found in find_containers(dataset) if found.objects >= _FEWEST_OBJECTS]
    for found in containers:
        _add_globals(found)
        owned = sys.getrefcount(found.container) == len(found.places) + 2  # and `found`, and this call
        if owned or lent is not None:
            _replace(found, owned, lent)
    if containers:
        del containers, found
        give_heap_back()


def _replace(found: Found, owned: bool, lent: list[Found] | None) -> None:
    table = found.table()
    if table is None:
        declined(FIX, found.path, str(found.obstacle))
        return
    path = found.path.replace("._target", "")  # a proxy that gave way is shared again
    proxy, size = proxy_for(path, found.container, table), len(table.data)
    if owned and not table.contents.aliased:
        found.put(proxy)
        found.container = None
        applied(FIX, path, size)
    elif lent is not None:
        lent.append(found)
        found.put(proxy)
        applied(FIX, path, size, "for workers only, as other parts of the script refer to it or to its items")


def _fetch(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Fetch a batch, and look for forbidden changes before it leaves the worker."""
    batch = original(*args, **kwargs)
    for reader in list(UnchangingReader.all):
        reader.end_batch()
    return batch


def _add_globals(found: Found) -> None:
    """Find the container's global names, to be replaced too, so that all still see one and the same."""
    for module in {id(each): each for each in list(sys.modules.values())}.values():
        names = vars(module) if type(module) is types.ModuleType else {}
        if is_user(str(names.get("__file__") or "<string>")):
            places = [name for name, value in list(names.items()) if value is found.container]
            found.places += [functools.partial(names.__setitem__, name) for name in places]
