"""Serves a shortened rehearsal's batches: a few real ones, then the worst, then those again."""

from __future__ import annotations

import copy
from typing import Any, Callable

from ...compat import dataloader, tensors
from ...guard import guarded
from ...hooks import loaders, signals, targets
from ...settings import Settings
from .cache import cache_of
from .replayer import replayer_of, start_replayer

NEEDS = (dataloader.FEATURE, tensors.FEATURE)


def install(settings: Settings) -> None:
    targets.LOADER_NEW_ITERATOR.intercept(_make_iterator)
    targets.BATCH_FROM_DATASET.intercept(_next_batch)
    targets.BATCH_FROM_WORKERS.intercept(_next_batch)
    signals.epoch_started.connect(start_replayer)


def _make_iterator(original: Callable[[Any], Any], loader: Any) -> Any:
    return original(_without_workers(loader) or loader)


@guarded
def _without_workers(loader: Any) -> Any:
    """A copy of the loader without workers, if this epoch can be served from the batches of earlier ones."""
    if loaders.fetching.active or not cache_of(loader).begin_epoch(loader):
        return None
    plain = copy.copy(loader)
    vars(plain).update(num_workers=0, timeout=0)
    return plain


def _next_batch(original: Callable[[Any], Any], iterator: Any) -> Any:
    replayer = replayer_of(iterator)
    return original(iterator) if replayer is None else replayer.next(iterator, original)
