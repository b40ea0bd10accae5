"""Records where each DataLoader is built, and its first epochs."""

from __future__ import annotations

from typing import Any

from torch.utils.data import IterableDataset

from ..channel import emit
from ..events.training import LoaderBuilt, PassStarted
from ..hooks import signals
from ..hooks.epochs import LoaderEpoch, LoaderInfo
from ..inspect import sites
from . import Options

_RECORDED_LOADERS = 200
_RECORDED_EPOCHS = 3


def install(options: Options) -> None:
    signals.loader_seen.connect(_on_loader)
    signals.epoch_started.connect(_on_epoch)


def _on_loader(info: LoaderInfo, loader: Any) -> None:
    if info.number <= _RECORDED_LOADERS:
        dataset, size = loader.dataset, getattr(loader.batch_sampler, "batch_size", loader.batch_size)
        while isinstance(dataset, IterableDataset) and isinstance(vars(dataset).get("dataset"), IterableDataset):
            dataset = vars(dataset)["dataset"]  # a library that shares a stream out builds a loader of its own
        size = size if isinstance(size, int) else None
        name, workers = type(dataset).__name__, int(loader.num_workers)
        emit(LoaderBuilt(info.number, id(dataset), name, size, workers, sites.user_site()))


def _on_epoch(epoch: LoaderEpoch, _loader: Any, _iterator: Any) -> None:
    if epoch.loader.number <= _RECORDED_LOADERS and epoch.number <= _RECORDED_EPOCHS:
        emit(PassStarted(epoch.loader.number, epoch.number, round(epoch.start_seconds, 3), sites.user_site()))
