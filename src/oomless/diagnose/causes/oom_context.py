"""One out-of-memory error, with all that was recorded about it."""

from __future__ import annotations

from typing import Any

from ...probe.events.base import Frame, user_frame
from ...probe.events.census import Census, LargeSample, LevelRose, TensorHolder
from ...probe.events.gpu import OutOfMemory
from ...record.model import Record
from ...sizes import format_size
from ..model import Remedy
from .oom_facts import OomFacts

_WORDS = {
    "parameters": "parameters",
    "gradients": "gradients",
    "optimizer_state": "optimizer state",
    "activations": "activations",
    "other_tensors": "other tensors",
}


def census_of(record: Record, oom: OutOfMemory) -> Census | None:
    return next((each for each in record.of(Census) if (each.process, each.oom) == (oom.process, oom.number)), None)


class OomContext:
    def __init__(self, record: Record, oom: OutOfMemory) -> None:
        self.record, self.oom = record, oom
        self.census = census_of(record, oom)
        key = (oom.process, oom.number)
        self.rises = [each for each in record.of(LevelRose) if (each.process, each.oom) == key]
        self.sample = next((each for each in record.of(LargeSample) if (each.process, each.oom) == key), None)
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

    def split(self) -> str:
        parts = sorted(self.categories.items(), key=lambda part: -part[1])
        return ", ".join(
            f"{format_size(size)} {_WORDS.get(name, name)}" for name, size in parts if self.share(size) >= 0.01
        )

    def figures(self, **more: Any) -> dict[str, Any]:
        shapes = {"batch_shapes": self.oom.batch.shapes, "epoch": self.oom.batch.epoch} if self.oom.batch else {}
        sizes = {f"{name}_bytes": size for name, size in self.categories.items()}
        return {"requested_bytes": self.oom.requested_bytes, **sizes, **shapes, **more}

    def accumulate(self) -> Remedy:
        if self.census is None:
            caveat = "; with BatchNorm that is a different experiment"
        elif self.census.batch_norm:
            caveat = "; this model has BatchNorm, so that is a different experiment"
        else:
            caveat = "; the model has no BatchNorm, so only rounding and random draws differ"
        return Remedy(f"Use a smaller batch and accumulate gradients{caveat}", False)
