"""Draws the indices of a loader's batches, for several epochs and for all ranks. It runs in a forked child."""

from __future__ import annotations

import itertools
import math
import random
from typing import Any, Iterator, NamedTuple

import torch
from torch.utils.data import Dataset

from .loader_parts import LoaderParts, length_of, seed_all

# In indices.
_MOST_IN_ONE_EPOCH = 1_000_000
_MOST_OVER_EPOCHS = 200_000
_MOST_SHUFFLED = 20_000_000  # a sampler goes through all of them to give one rank its share
_MOST_EPOCHS = 20
_RANK = ("rank", "_rank", "global_rank", "dp_rank", "data_parallel_rank", "process_index")
_RANKS = ("num_replicas", "world_size", "_world_size", "dp_size", "data_parallel_size", "num_processes")


class Draws(NamedTuple):
    batches: list[list[Any]]
    length: float | None  # this rank's batches in an epoch; infinite if they never end, None if there are too many
    complete: bool  # each sample that the job uses is in one of the batches
    even: bool  # batches have one length, but for those that end an epoch
    for_all_ranks: bool  # absent ranks' shares are among them


class ListKey(tuple):  # type: ignore[type-arg]
    """An index that is a list, made hashable."""


def draw(parts: LoaderParts, ranks: int) -> Draws:
    """Draw batches. With `ranks` above 1, those of so many ranks, of which some did not start."""
    seed_all(0)
    samples, claimed = length_of(parts.dataset), length_of(parts.index_sampler)
    batches, length = _epoch(parts, claimed, samples)
    own, passes = list(batches), 1
    keys = set(itertools.chain.from_iterable(batches))
    own_share, ended = len(keys), length is not None and length < math.inf
    if ended and ranks > 1 and own_share < samples:
        for _ in itertools.islice(_as_other_ranks(parts, ranks), int(_MOST_SHUFFLED // samples)):
            theirs = _epoch(parts, claimed, samples)[0]
            before, passes = len(keys), passes + 1
            keys.update(itertools.chain.from_iterable(theirs))
            batches += theirs if len(keys) > before else []
            if len(keys) in (samples, own_share) or len(keys) > _MOST_IN_ONE_EPOCH:
                break
    for_all_ranks = len(keys) > own_share
    for epoch in range(1, _MOST_EPOCHS if ended else 0):
        if sum(map(len, batches)) > _MOST_OVER_EPOCHS:
            break
        for sampler in _samplers(parts.index_sampler):
            getattr(sampler, "set_epoch", id)(epoch)
        later = _epoch(parts, claimed, samples)[0]
        if not later or later == own:
            length = length if later else None  # it can be drawn only once, and the job has begun to
            break
        batches, own, passes = batches + later, later, passes + 1
    keys.update(itertools.chain.from_iterable(batches))
    longest = max(map(len, batches))
    even = sum(len(batch) < longest for batch in batches) <= passes
    # An epoch or a share of one that is as large as this can only have come from the whole dataset.
    shared_out = ranks > 1 and abs(own_share * ranks - samples) <= ranks * longest
    covers = shared_out or (length is None and abs(claimed * longest * ranks - samples) <= ranks * longest)
    if covers and even and all(type(key) is int for key in keys):
        batches += _undrawn(keys, int(samples), longest)
        keys.update(itertools.chain.from_iterable(batches))
        for_all_ranks = ranks > 1
    return Draws(batches, length, len(keys) >= samples or (ended and not covers), even, for_all_ranks)


def _epoch(parts: LoaderParts, claimed: float, samples: float) -> tuple[list[list[Any]], float | None]:
    """The batches of an epoch, as far as they are affordable, and their number."""
    batches: list[list[Any]] = []
    drawn = 0
    for indices in parts.index_sampler:
        batches.append([key_of(index) for index in indices] if parts.batched else [key_of(indices)])
        drawn += len(batches[-1]) or 1
        # A sampler that never ends may claim a length all the same.
        if len(batches) > 3 * claimed + 10 if claimed < math.inf else drawn > max(3 * samples, _MOST_OVER_EPOCHS):
            return batches, math.inf
        if drawn > _MOST_IN_ONE_EPOCH:
            return batches, None
    return batches, len(batches)


def key_of(index: Any) -> Any:
    """Make an index hashable and plain. A tensor would be pickled with all the indices that it is a view of."""
    if type(index) is int:
        return index
    if type(index) is tuple:
        return tuple(map(key_of, index))
    plain = index.tolist() if hasattr(index, "tolist") else index
    return ListKey(plain) if isinstance(plain, list) else plain


def _samplers(sampler: Any, depth: int = 4) -> Iterator[Any]:
    """A sampler and those that it wraps."""
    if depth and hasattr(sampler, "__dict__") and hasattr(type(sampler), "__iter__"):
        yield sampler
        for inner in list(vars(sampler).values()):
            if not isinstance(inner, (Dataset, torch.Tensor)):
                yield from _samplers(inner, depth - 1)


def _as_other_ranks(parts: LoaderParts, ranks: int) -> Iterator[None]:
    """Make the samplers take themselves for each other rank's in turn, and at last for this one's again."""
    own, ask = torch.distributed.get_rank(), torch.distributed.get_rank
    places: list[tuple[Any, str, int, int]] = []
    for held in map(vars, _samplers(parts.index_sampler)):
        count = next((held[name] for name in _RANKS if type(held.get(name)) is int), ranks)
        places += [(held, name, held[name], count) for name in _RANK if type(held.get(name)) is int]
    try:
        for step in range(1, ranks):
            torch.distributed.get_rank = lambda *_, rank=(own + step) % ranks, **__: rank
            for held, name, first, count in places:
                held[name] = (first + step) % max(count, 1)
            yield
    finally:
        torch.distributed.get_rank = ask
        for held, name, first, _count in places:
            held[name] = first


def _undrawn(keys: set[int], samples: int, size: int) -> list[list[int]]:
    """Batches of the samples that were not drawn, or of both ends and some others if they are too many."""
    chosen: Any = range(samples)
    if samples > _MOST_IN_ONE_EPOCH:
        chosen = [0, samples - 1, *random.Random(0).sample(chosen, _MOST_OVER_EPOCHS)]
    rest = [key for key in chosen if key not in keys]
    return [(rest[first : first + size] * size)[:size] for first in range(0, len(rest), size)]
