"""Searches a dataset for its largest samples, and finds the worst batches that its sampler draws."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import os
import random
import statistics
import time
import zlib
from typing import Any

import torch
from torch.utils import data

from ...forked import in_children
from ...inspect.sizes import Size, size_of
from . import other_ranks, shared_searches, work
from .cached_batch import CachedBatch
from .draws import Draws, ListKey, draw
from .loader_parts import LoaderParts, length_of, seed_all
from .survey import DataSurvey, summary_of

GRACE_SECONDS = 20.0  # beyond the deadline, for one slow sample
_MOST_CHILDREN = 8
_FIRST_WORK, _FIRST_SAMPLES = 0.3, 32  # these show what a sample costs
_END = 64  # samples
_UNEVEN = 1.25


def search(parts: LoaderParts, deadline: float, scale: float, topic: object) -> DataSurvey | None:
    """Search a dataset, with `scale` times the usual work. None if it cannot be read outside its loader.

    Another rehearsal's search stands for this one if its `topic` is the same. The tables of indices and sizes stay
    in a child, or they would count as the job's host memory.
    """
    if _is_table(parts.dataset) and parts.is_plain:
        count = len(parts.dataset)
        return DataSurvey(summary_of({size_of(parts.dataset[0]).bytes: count}, count))
    ranks = other_ranks.world_size() if other_ranks.some_are_absent() else 1
    seconds = deadline - time.monotonic() + 3 * GRACE_SECONDS
    choose = functools.partial(_choose_batches, parts, ranks, deadline, scale)
    found = shared_searches.once(
        topic, lambda: in_children([choose], seconds)[0], lambda it: not it[0].summary.timed_out
    )
    if found is None:
        return None
    survey, chosen = found
    loaded = in_children([functools.partial(_load, parts, batch) for batch in chosen], 3 * GRACE_SECONDS)
    survey.worst = [CachedBatch(keys, batch, clone=True) for keys, batch in zip(chosen, loaded) if batch is not None]
    survey.summary.timed_out |= len(survey.worst) < len(chosen)
    return survey


def _is_table(dataset: Any) -> bool:
    """Whether its samples are rows of tensors, and so of one size."""
    if type(dataset) is data.Subset:
        return _is_table(dataset.dataset)
    columns = dataset.tensors if type(dataset) is data.TensorDataset else [dataset]
    return all(type(column) is torch.Tensor and not column.is_nested for column in columns)


def _choose_batches(
    parts: LoaderParts, ranks: int, deadline: float, scale: float
) -> tuple[DataSurvey, list[list[Any]]] | None:
    """Measure the samples, and return their summary with the indices of the worst batches."""
    (draws,) = in_children([functools.partial(draw, parts, ranks)], deadline - time.monotonic() + GRACE_SECONDS)
    if not draws:
        return None
    keys = _search_order(draws.batches)
    is_table = _is_table(parts.dataset) and not isinstance(keys[0], (ListKey, tuple))
    sizes, spent, timed_out = _measure_enough(parts, keys[:1] if is_table else keys, deadline, scale)
    if not sizes:
        return None
    sizes = dict.fromkeys(keys, sizes[keys[0]]) if is_table else sizes
    samples = length_of(parts.dataset)
    total = len(keys) if draws.complete else max(len(keys) + 1, int(samples) if samples < math.inf else 0)
    summary = summary_of(_counts(sizes), total)
    largest = max(sizes, key=sizes.__getitem__)
    summary.largest_index, summary.timed_out = largest if isinstance(largest, int) else None, timed_out
    chosen: list[list[Any]] = []
    summary.one_batch_in = 1.0
    if len(set(sizes.values())) > 1 or not draws.even:
        chosen, summary.one_batch_in = _worst(_with_substitutes(draws, sizes), sizes)
    firsts = [sizes.get(key) for key in keys[:_FIRST_SAMPLES]]
    digest = None if draws.for_all_ranks else zlib.crc32(repr(firsts).encode())
    return DataSurvey(summary, spent, draws.length, digest=digest), chosen


def _search_order(batches: list[list[Any]]) -> list[Any]:
    """Order the samples: both ends first, since datasets are often sorted by size, and then at random."""
    keys = list(dict.fromkeys(itertools.chain.from_iterable(batches)))
    with contextlib.suppress(TypeError):
        keys = sorted(keys)
    ends = [keys[0], keys[-1]]
    random.Random(0).shuffle(keys)
    return list(dict.fromkeys([*ends, *keys[:_FIRST_SAMPLES], *batches[0][:_END], *batches[-1][-_END:], *keys]))


def _counts(sizes: dict[Any, Size]) -> collections.Counter[int]:
    return collections.Counter(size.bytes for size in sizes.values())


def _measure_enough(
    parts: LoaderParts, keys: list[Any], deadline: float, scale: float
) -> tuple[dict[Any, Size], float, bool]:
    """The sizes of the first keys, the work that they took, and whether the clock ended it.

    How many are measured is settled between rounds, so it does not depend on the cores that share a round.
    """
    sizes: dict[Any, Size] = {}
    done, spent, is_uniform = 0, 0.0, False
    tasks = [functools.partial(_measure, parts, keys, deadline, _FIRST_WORK)]
    while True:
        results = in_children(tasks, deadline - time.monotonic() + GRACE_SECONDS)
        for found, tried, more in filter(None, results):
            sizes.update(found)
            done, spent = done + tried, spent + more
        if not sizes or done == len(keys):
            return sizes, spent, False
        if not all(results) or time.monotonic() > deadline:
            return sizes, spent, True
        wanted = samples_wanted(_counts(sizes), len(keys), spent / done / scale)
        if wanted < len(keys) and wanted <= done * 1.1:
            return sizes, spent, False
        count = min(len(os.sched_getaffinity(0)), _MOST_CHILDREN, wanted - done)
        shares = (keys[done + n : wanted : count] for n in range(count))
        is_uniform = len(set(sizes.values())) == 1 and (is_uniform or wanted < len(keys))
        tasks = [functools.partial(_measure, parts, share, deadline, math.inf, is_uniform) for share in shares]


def samples_wanted(counts: collections.Counter[int], total: int, work_each: float) -> int:
    """How many of `total` samples to measure, given the sizes so far."""
    varies = work.varies(counts)
    if total * work_each <= (work.THOROUGH if varies else work.WHOLE):
        return total
    summary = summary_of(counts)
    has_a_limit = summary.at_largest >= max(20, summary.searched // 50)
    return min(int((work.THOROUGH if varies and not has_a_limit else work.GLANCE) / work_each), total)


def _measure(
    parts: LoaderParts, keys: list[Any], deadline: float, most: float, is_uniform: bool = False
) -> tuple[dict[Any, Size], int, float]:
    """Measure samples up to the `most` work. Return their sizes, how many were tried, and the work."""
    parts.act_as_worker()
    work.Search.is_running, work.Search.is_uniform = True, is_uniform
    sizes: dict[Any, Size] = {}
    meter, tried = work.WorkMeter(), 0
    for key in keys:
        tried += 1
        with contextlib.suppress(Exception):  # a broken sample says nothing of the others
            sizes[key] = size_of(meter.load(sample_at, parts.dataset, key))
            meter.add(sizes[key].bytes)
        if time.monotonic() > deadline or (tried >= _FIRST_SAMPLES and meter.spent > most):
            break
    return sizes, tried, meter.spent


def sample_at(dataset: Any, key: Any) -> Any:
    """Load a sample, seeded so that one whose size is drawn at random is as large again when its batch is loaded."""
    seed_all(key % (1 << 32) if type(key) is int else zlib.crc32(repr(key).encode()))
    return dataset[list(key) if isinstance(key, ListKey) else key]


def _with_substitutes(draws: Draws, sizes: dict[Any, Size]) -> list[list[Any]]:
    """Put a random searched sample in the place of each other one. Large ones then meet as often as they will."""
    if not draws.even:  # the sampler may fill each batch to a budget
        return draws.batches
    searched, chance = list(sizes), random.Random(0)
    return [[key if key in sizes else chance.choice(searched) for key in batch] for batch in draws.batches]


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


def _load(parts: LoaderParts, keys: list[Any]) -> Any:
    parts.act_as_worker()
    return parts.batch_of([sample_at(parts.dataset, key) for key in keys])
