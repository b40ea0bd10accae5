"""One out-of-memory error, with all that was recorded about it."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from ...probe.events.base import Frame, user_frame
from ...probe.events.census import Census, LargeSample, LevelRose, SampleStoodOut, TensorHolder
from ...probe.events.data import DataSearched
from ...probe.events.gpu import GpuMemory, OutOfMemory
from ...record.model import Record
from ..advice.recorded import Adviser
from ..incident import format_location
from .oom_facts import OomFacts

_RARE, _OUTSIZED = 2, 2  # one batch in so many, and its sample against the usual one


def census_of(record: Record, oom: OutOfMemory) -> Census | None:
    return next((each for each in record.of(Census) if (each.process, each.oom) == (oom.process, oom.number)), None)


class OomContext:
    def __init__(self, record: Record, oom: OutOfMemory) -> None:
        self.record, self.oom = record, oom
        self.census = census_of(record, oom)
        key = (oom.process, oom.number)
        self.rises = [each for each in record.of(LevelRose) if (each.process, each.oom) == key]
        self.adviser = Adviser(record, self.census, oom)
        samples = (each for each in record.of(LargeSample) if (each.process, each.oom) == key)
        self.sample = self._with_index(next(samples, None)) or self._first_of_its_kind()
        self.site = user_frame(oom.stack)
        self.requested, self.free = oom.requested_bytes or 0, oom.free_bytes or 0
        self.facts = OomFacts.of_event(oom)
        self.share = self.facts.share
        self.kept: list[TensorHolder] = self.census.kept if self.census else []
        self.categories = self.census.categories if self.census else {}

    @property
    def model_call(self) -> Frame | None:
        return (self.census and self.census.model_call) or self.site

    def is_ordinary_later_batch(self, first: OomContext) -> bool:
        """Whether the first error was on a rare batch, and this one and the next on batches of a later epoch."""
        batch, before = self.oom.batch, first.oom.batch
        if not (batch and before and first.sample) or batch.staged or batch.epoch <= before.epoch:
            return False
        following = [each.batch for each in self.record.of(OutOfMemory) if each.process == self.oom.process]
        return any(each and (each.epoch, each.number) == (batch.epoch, batch.number + 1) for each in following)

    def figures(self, **more: Any) -> dict[str, Any]:
        shapes = {"batch_shapes": self.oom.batch.shapes, "epoch": self.oom.batch.epoch} if self.oom.batch else {}
        sizes = {f"{name}_bytes": size for name, size in self.categories.items()}
        return {"requested_bytes": self.oom.requested_bytes, **sizes, **shapes, **more}

    def inside(self) -> list[str]:
        """Say in which module and line it ran out, where the user's own line is only a call of a library."""
        inner = next((frame for frame in self.oom.stack if "/torch/" not in frame.file), None)
        module = self.census.module if self.census else None
        if inner is None or inner.user or not (self.census and self.census.traits):
            return []
        where = f"{inner.function} at {format_location(inner)}"
        return [f"It ran out in `{module}`, in {where}" if module else f"It ran out in {where}"]

    def _with_index(self, sample: LargeSample | None) -> LargeSample | None:
        """Name the sample, where the batch's own process could not: a real job's data is never read again."""
        oom = self.oom
        if sample is None or sample.index is not None or oom.batch is None:
            return sample
        for each in reversed(self.record.of(SampleStoodOut)):
            is_as_long = 2 * max(each.shape, default=0) >= max(sample.shape[1:], default=0)  # a dataset may draw anew
            if each.node == oom.node and each.time <= oom.time and each.index in oom.batch.indices and is_as_long:
                return dataclasses.replace(sample, index=each.index, shape=each.shape)
        return sample

    def _first_of_its_kind(self) -> LargeSample | None:
        """Find an outsized sample that came before any usual one. Only a rehearsal with room sees the others."""
        batch, roomy, adviser = self.oom.batch, self.record.variants.get("roomy"), self.adviser
        if batch is None or roomy is None or not batch.shapes:
            return None
        largest = max((each.batch_bytes or 0 for each in roomy.of(GpuMemory)), default=0)
        for search in roomy.of(DataSearched):
            ratio = search.largest_bytes / (search.typical_bytes or search.largest_bytes or 1)
            is_rare = search.loader == batch.loader and (search.one_batch_in or 0) >= _RARE and ratio >= _OUTSIZED
            would_fit = adviser.per_batch * (1 - _OUTSIZED / ratio) >= adviser.short_bytes if is_rare else False
            if would_fit and batch.bytes * _OUTSIZED > largest:
                index = batch.indices[0] if len(batch.indices) == 1 else search.largest_index
                shape = max(batch.shapes, key=math.prod)[1:]
                return LargeSample(0, int(batch.bytes / ratio), index if index in batch.indices else None, shape)
        return None
