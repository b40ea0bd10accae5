"""Serves a shortened rehearsal's batches: a few real ones, then the worst, then those again."""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable

from ...compat import dataloader, tensors
from ...guard import guarded
from ...hooks import loaders, signals, targets
from ...settings import Settings
from . import own_iter, prefetch
from .cache import cache_of
from .load import load
from .loader_parts import LoaderParts
from .replayer import replayer_of, start_replayer

NEEDS = (dataloader.FEATURE, tensors.FEATURE)

_SERVING = "_oomless_serving"  # set on an iterator meanwhile, since a subclass may call its base


def install(settings: Settings) -> None:
    targets.LOADER_NEW_ITERATOR.intercept(_make_iterator)
    targets.LOAD_BATCH.intercept(_next_batch)
    signals.loader_seen.connect(lambda _, loader: cache_of(loader))  # it notes where the loader is built
    signals.epoch_started.connect(start_replayer)
    signals.interval_ended.connect(load.update)
    own_iter.install()
    prefetch.install()


def _make_iterator(original: Callable[[Any], Any], loader: Any) -> Any:
    plain = _without_workers(loader)
    return original(loader if plain is None else plain)


@guarded
def _without_workers(loader: Any) -> Any:
    """A copy of the loader without workers, if this epoch can be served from the batches of earlier ones."""
    if loaders.fetching.active or loader.persistent_workers or _may_keep_its_iterator(loader):
        return None
    cache = cache_of(loader)
    if not cache.prepare(LoaderParts(loader)) or not cache.can_do_without_workers():
        return None
    cache.real_wanted = 0
    plain = copy.copy(loader)
    vars(plain).update(num_workers=0, timeout=0)
    return plain


def _may_keep_its_iterator(loader: Any) -> bool:
    holds_one = any(map(dataloader.is_iterator, vars(loader).values()))
    return holds_one or hasattr(loader, "__del__") or targets.OWN_NEW_ITERATOR.is_overridden(type(loader))


def _next_batch(original: Callable[[Any], Any], iterator: Any) -> Any:
    replayer = replayer_of(iterator)
    if vars(iterator).get(_SERVING):
        return original(iterator)
    vars(iterator)[_SERVING] = True
    try:
        fetch = functools.partial(prefetch.fetch, original)
        return replayer.next(iterator, fetch) if replayer else fetch(iterator)
    finally:
        vars(iterator)[_SERVING] = False
