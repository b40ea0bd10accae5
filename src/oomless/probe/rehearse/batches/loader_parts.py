"""What a loader makes its batches of."""

from __future__ import annotations

import contextlib
import math
import random
import sys
import time
from typing import Any, Iterator

import torch
from torch.utils import data

from ...compat.dataloader import index_sampler, is_batched, pose_as_worker

_PLAIN_SAMPLERS = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


class LoaderParts:
    """It does not hold the loader, which may keep an iterator, and so workers, alive."""

    def __init__(self, loader: Any, unaided: bool = False) -> None:
        """An `unaided` loader makes batches without torch's iterators, so all that shows is a stream of them."""
        self.unaided = unaided
        self.dataset, self.sampler, self.collate = loader.dataset, loader.sampler, loader.collate_fn
        self.batch_size, self.drop_last = loader.batch_size, loader.drop_last
        self.index_sampler, self.batched = index_sampler(loader), is_batched(loader)
        self.workers, self._init_worker = 0 if unaided else loader.num_workers, loader.worker_init_fn
        self.is_stream = unaided or isinstance(loader.dataset, data.IterableDataset)
        self.claimed = length_of(loader)  # batches

    @property
    def is_plain(self) -> bool:
        """Whether its sampler is one of torch's own, which give nothing but indices."""
        sampler = self.index_sampler.sampler if type(self.index_sampler) is data.BatchSampler else self.index_sampler
        return type(sampler) in _PLAIN_SAMPLERS

    def act_as_worker(self, number: int = 0) -> None:
        """Prepare a forked child to load samples. It does not wait for them, since that tells nothing of their size."""
        time.sleep = lambda _: None
        if self.workers:
            seed_all(number)
            pose_as_worker(number, self.workers, self.dataset)
            if self._init_worker:
                self._init_worker(number)

    def batch_of(self, samples: list[Any]) -> Any:
        return self.collate(samples if self.batched else samples[0])


def length_of(sized: Any) -> float:
    """Its length, or infinity if it tells none."""
    try:
        return len(sized)
    except Exception:
        return math.inf


def seed_all(seed: int) -> None:
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)


@contextlib.contextmanager
def draws_undone() -> Iterator[None]:
    """Put back the generators that `seed_all` sets."""
    arrays = sys.modules.get("numpy.random")
    states = random.getstate(), torch.default_generator.get_state(), arrays and arrays.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        torch.default_generator.set_state(states[1])
        if arrays:
            arrays.set_state(states[2])
