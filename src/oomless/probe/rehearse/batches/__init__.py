"""Serves a shortened rehearsal's batches: a few real ones, then the worst, then those again."""

from __future__ import annotations

import copy
from typing import Any, Callable

from torch.utils.data import DataLoader, dataloader

from ...guard import guarded
from ...patch import around
from ...settings import Settings
from ...watch import loaders, signals
from .feed import feed_of, start_feed
from .supply import supply_of


def install(settings: Settings) -> None:
    around(DataLoader, "_get_iterator", _make_iterator)
    around(dataloader._SingleProcessDataLoaderIter, "_next_data", _next_batch)
    around(dataloader._MultiProcessingDataLoaderIter, "_next_data", _next_batch)
    signals.pass_started.connect(start_feed)


def _make_iterator(original: Callable[[Any], Any], loader: Any) -> Any:
    return original(_without_workers(loader) or loader)


@guarded
def _without_workers(loader: Any) -> Any:
    """A stand-in for the loader, if this pass can be served from the batches of earlier ones."""
    if loaders.fetching.active or not supply_of(loader).begin_pass(loader):
        return None
    plain = copy.copy(loader)
    vars(plain).update(num_workers=0, timeout=0)
    return plain


def _next_batch(original: Callable[[Any], Any], iterator: Any) -> Any:
    feed = feed_of(iterator)
    return original(iterator) if feed is None else feed.next(iterator, original)
