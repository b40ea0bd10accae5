"""Searches a dataset for its largest samples, and finds the worst batches that its sampler draws."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import os
import random
import statistics
import sys
import time
from typing import Any, NamedTuple

import torch

from ...compat.dataloader import index_sampler, is_batched, pose_as_worker
from ...events.data import VARIES
from ...forked import in_children
from ...inspect.sizes import Size, size_of
from .. import budget

_MOST_DRAWN = 400_000  # indices
_MOST_EPOCHS = 20
_DRAW_SECONDS = 0.5
_MOST_CHILDREN = 8
_GRACE_SECONDS = 20.0  # for one slow sample
_END = 64  # samples
_NEARLY = 0.98
_UNEVEN = 1.25
# Shares of the planned time.
_IF_ALIKE = 0.025  # for a dataset whose samples have all had one size
_IF_IT_FINISHES = 0.1
_IF_VARIED = 0.25

_searches: collections.Counter[tuple[type, int]] = collections.Counter()


class DatasetSearch(NamedTuple):
    searched: int
    samples: int
    smallest: int
    typical: int
    largest: int
    largest_index: int | None
    at_largest: int
    one_batch_in: float
    worst: list[tuple[Any, Any]]  # the indices and the batch; none if all samples are alike


def search(loader: Any) -> DatasetSearch | None:
    """Search the loader's dataset. None if it cannot be read outside its loader.

    The tables of indices and sizes stay in a child, or they would count as the job's host memory.
    """
    kind = (type(loader.dataset), _length(loader.dataset))
    _searches[kind] += 1
    seconds = budget.share(_IF_VARIED) + 6 * _GRACE_SECONDS  # well beyond the limits of drawing and measuring
    (found,) = in_children([functools.partial(_choose_batches, loader, _searches[kind])], seconds)
    if found is None:
        return None
    summary, chosen = found
    loaded = in_children([functools.partial(_load, loader, batch) for batch in chosen], 3 * _GRACE_SECONDS)
    if any(batch is None for batch in loaded):
        return None
    return summary._replace(worst=list(zip(chosen, loaded)))


def _choose_batches(loader: Any, repeat: int) -> tuple[DatasetSearch, list[list[Any]]] | None:
    """Measure the samples, and return their summary with the indices of the worst batches."""
    (drawn,) = in_children([functools.partial(_draw, loader)], _GRACE_SECONDS)
    if not drawn:
        return None
    batches, complete = drawn
    keys = _search_order(batches)
    count = min(len(os.sched_getaffinity(0)), _MOST_CHILDREN, len(keys))
    tasks = [functools.partial(_measure, loader, keys[first::count], repeat) for first in range(count)]
    sizes: dict[Any, Size] = {}
    for part in in_children(tasks, budget.share(_IF_VARIED) + _GRACE_SECONDS):
        sizes.update(part or {})
    if not sizes:
        return None
    amounts = sorted(size.bytes for size in sizes.values())
    largest = max(sizes, key=lambda key: sizes[key])
    if loader.batch_size:  # a sampler of the user's own may fill each batch to a budget
        batches = _with_substitutes(batches, sizes)
    chosen, one_in = _worst(batches, sizes) if amounts[0] < amounts[-1] else ([], 1.0)
    summary = DatasetSearch(
        len(sizes),
        len(keys) if complete else max(len(keys) + 1, _length(loader.dataset)),
        amounts[0],
        amounts[len(amounts) // 2],
        amounts[-1],
        largest if isinstance(largest, int) else None,
        _near_largest(amounts),
        one_in,
        worst=[],
    )
    return summary, chosen


def _length(sized: Any) -> int:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return 0


def _draw(loader: Any) -> tuple[list[list[Any]], bool]:
    """The batches of several epochs, and whether the first of them is whole."""
    batches: list[list[Any]] = []
    deadline, drawn = time.monotonic() + _DRAW_SECONDS, 0
    for epoch in range(_MOST_EPOCHS):
        if epoch and hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        first = len(batches)
        for indices in itertools.islice(index_sampler(loader), _length(loader) or None):  # a sampler may never end
            batches.append([_key(index) for index in indices] if is_batched(loader) else [_key(indices)])
            drawn += len(batches[-1])
            if drawn > _MOST_DRAWN or (epoch and time.monotonic() > deadline):
                return batches, epoch > 0
        if epoch and batches[first:] == batches[:first]:
            return batches[:first], True
    return batches, True


class _ListKey(tuple):  # type: ignore[type-arg]
    """An index that is a list, made hashable."""


def _key(index: Any) -> Any:
    """Make an index hashable and plain. A tensor would be pickled with all the indices that it is a view of."""
    if type(index) is tuple:
        return tuple(map(_key, index))
    plain = index.tolist() if hasattr(index, "tolist") else index
    return _ListKey(plain) if isinstance(plain, list) else plain


def _search_order(batches: list[list[Any]]) -> list[Any]:
    """Order the samples: both ends first, since datasets are often sorted by size, and then at random."""
    keys = list(dict.fromkeys(itertools.chain.from_iterable(batches)))
    ends = [min(keys), max(keys)] if all(type(key) is int for key in keys) else []
    ends += [*batches[0][:_END], *batches[-1][-_END:]]
    random.Random(0).shuffle(keys)
    return list(dict.fromkeys([*ends, *keys]))


def _act_as_worker(loader: Any) -> None:
    if loader.num_workers:
        pose_as_worker(loader)
        if loader.worker_init_fn:
            loader.worker_init_fn(0)


def _sample(dataset: Any, key: Any) -> Any:
    """Load a sample, seeded so that one whose size is drawn at random is as large again when its batch is loaded."""
    seed = hash(key) % (1 << 32)
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)
    return dataset[list(key) if isinstance(key, _ListKey) else key]


def _measure(loader: Any, keys: list[Any], repeat: int) -> dict[Any, Size]:
    """Measure samples until the search's time is up.

    `repeat` counts the searches of such a dataset. A script may build it anew for each epoch, so each gets less.
    """
    _act_as_worker(loader)
    sizes: dict[Any, Size] = {}
    start = look = time.monotonic()
    for key in keys:
        sizes[key] = size_of(_sample(loader.dataset, key))
        now = time.monotonic()
        if now > look:
            look = now + 0.25
            if _is_enough(sizes, len(keys), (now - start) * max(repeat - 1, 1)):
                break
    return sizes


def _is_enough(sizes: dict[Any, Size], total: int, seconds: float) -> bool:
    if seconds < budget.share(_IF_ALIKE) or seconds / len(sizes) * total < budget.share(_IF_IT_FINISHES):
        return False
    amounts = sorted(size.bytes for size in sizes.values())
    reaches_a_limit = _near_largest(amounts) >= max(20, len(amounts) // 50)
    alike = amounts[-1] <= amounts[0] * VARIES
    return alike or reaches_a_limit or seconds > budget.share(_IF_VARIED if budget.spent() < 0.6 else _IF_ALIKE)


def _near_largest(amounts: list[int]) -> int:
    return sum(amount >= amounts[-1] * _NEARLY for amount in amounts)


def _with_substitutes(batches: list[list[Any]], sizes: dict[Any, Size]) -> list[list[Any]]:
    """Put a random searched sample in the place of each other one. Large ones then meet as often as they will."""
    searched, chance = list(sizes), random.Random(0)
    return [[key if key in sizes else chance.choice(searched) for key in batch] for batch in batches]


def _worst(batches: list[list[Any]], sizes: dict[Any, Size]) -> tuple[list[list[Any]], float]:
    """The largest batch if samples are padded and the largest if they are not, and how rare such a batch is.

    Before them comes the usual batch with a largest sample, if it differs: replicas that share it are unevenly loaded.
    """
    typical = sorted(sizes.values())[len(sizes) // 2]
    members = [[sizes.get(key, typical) for key in batch] for batch in batches]
    padded = [_padded_bytes(batch) for batch in members]
    totals = [sum(size.bytes for size in batch) for batch in members]
    positions = range(len(batches))
    chosen = {max(positions, key=lambda at: (padded[at], totals[at])), max(positions, key=totals.__getitem__)}
    widest = max(padded)
    holders = sorted((at for at in positions if padded[at] == widest), key=totals.__getitem__)
    usual = holders[len(holders) // 2]
    chosen |= {usual} if totals[usual] * _UNEVEN < min(totals[at] for at in chosen) else set()
    halfway = (statistics.median(padded) + widest) / 2
    searched_share = len(sizes) / len(set(itertools.chain.from_iterable(batches)))
    one_in = len(batches) / sum(cost >= halfway for cost in padded) * searched_share
    return [batches[at] for at in sorted(chosen, key=lambda at: (padded[at], totals[at]))], max(one_in, 1.0)


def _padded_bytes(batch: list[Size]) -> float:
    """The bytes of a batch once it is padded. A tall image and a wide one make a batch that is both."""
    largest = max(batch)
    sides = map(max, zip(*(size.shape for size in batch if len(size.shape) == len(largest.shape))))
    return len(batch) * largest.bytes * math.prod(sides) / max(math.prod(largest.shape), 1)


def _load(loader: Any, keys: list[Any]) -> Any:
    _act_as_worker(loader)
    samples = [_sample(loader.dataset, key) for key in keys]
    return loader.collate_fn(samples if is_batched(loader) else samples[0])
