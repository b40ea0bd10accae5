"""Chooses and words the remedies for a recorded job, from what held its memory and how it is set up."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cached_property

from ...probe.events.census import Census, JobOption
from ...probe.events.gpu import GpuMemory, OutOfMemory
from ...probe.events.job import CardOverhead
from ...probe.events.process import RankJoined
from ...probe.events.training import LoaderBuilt
from ...record.frames import ExternalFrame
from ...record.model import Record
from ...sizes import format_size
from ..incident import format_location
from ..model import Remedy
from .remedies import REMEDIES
from .traits import JobTraits, stack_text

MODEL_STATE = ("parameters", "gradients", "optimizer_state")
_WORTH_SAYING = 0.02  # of the GPU
LOGIT_COPIES = 3  # backward holds two gradients beside what the loss has saved
_WORTH_A_PLACE = 1 / 3  # of what is short, beside a remedy that is enough
_ALIKE = 0.7
_LEAST_SIDE = 32  # of an image
_ROLES = {"cap": "inputs"}  # where a remedy's option goes by another name
_HALVED = ("batch", "eval_batch", "inputs")


class Adviser:
    def __init__(self, record: Record, census: Census | None, oom: OutOfMemory | None = None) -> None:
        self._record, self._census, self._oom = record, census, oom
        self._roomy = record.variants.get("roomy")
        self.capacity = (
            oom.capacity_bytes if oom else max((each.capacity_bytes for each in record.job.cards), default=0)
        )

    def has(self, condition: str) -> bool:
        return self._traits.hold(condition)

    def remedies(self, names: str) -> list[Remedy]:
        """Those that can help. First come those that would be enough, and of them those that keep the results."""
        found = [remedy for name in names.split() if (remedy := self._remedy(name))]
        short = self.short_bytes
        if any((each.frees_bytes or 0) >= short for each in found):
            found = [each for each in found if each.frees_bytes is None or each.frees_bytes >= short * _WORTH_A_PLACE]
        return sorted(
            found, key=lambda each: (each.frees_bytes is not None and each.frees_bytes < short, not each.same_results)
        )

    @cached_property
    def short_bytes(self) -> int:
        """By how much the job's tensors exceed the GPU. It is 0 unless a rehearsal with room has shown that."""
        if self._roomy is None:
            return 0
        peak = max((each.peak_allocated_bytes for each in self._roomy.of(GpuMemory) if not each.tuning), default=0)
        overhead = max((each.overhead_bytes for each in self._roomy.of(CardOverhead)), default=0)
        return max(peak + overhead - self.capacity, 0)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The bytes of each category, from the whole step where a rehearsal with room got through it."""
        census = self._whole or self._census
        sizes = dict(census.categories) if census else {}
        for sample in (self._roomy or self._record).of(GpuMemory) if census else ():
            sizes.update({name: max(size, sizes.get(name, 0)) for name, size in sample.categories.items()})
        if self._oom and self._oom.phase == "optimizer" and not self._whole:  # its state is still being made
            sizes["optimizer_state"] = max(sizes.get("optimizer_state", 0), sizes.get("gradients", 0))
        elif self._oom and census and not self._whole:
            asked = self._oom.requested_bytes or 0
            name = "logits" if 0 < sizes.get("logits", 0) <= asked * LOGIT_COPIES else "activations"
            sizes[name] = sizes.get(name, 0) + asked
        if self._is_training:
            sizes["logits"] = sizes.get("logits", 0) * (LOGIT_COPIES if self._whole else 1)
        return sizes

    def size_of(self, *categories: str) -> int:
        return sum(self.sizes.get(name, 0) for name in categories)

    @property
    def per_batch(self) -> int:
        return self.size_of("activations", "logits", "kv_cache")

    def ignored_flag(self) -> str | None:
        """Say so if the command sets a batch size that the loader does not have."""
        flag, size = next((each for each in self._options("batch") if each.is_given), None), self._batch_size
        if flag is None or size is None or not self._is_training or self._obeys(flag):
            return None
        return f"`{flag.name}` is {flag.value}, but the loader makes batches of {size}: something else sets it"

    @cached_property
    def _whole(self) -> Census | None:
        later = [each for each in self._roomy.of(Census) if each.phase == "train"] if self._roomy else []
        census = max(later, key=lambda each: each.allocated_bytes, default=None)
        # One that is far smaller was of another batch.
        least = self._census.categories.get("activations", 0) * _ALIKE if self._census else 0
        return census if census and self._is_training and census.categories.get("activations", 0) >= least else None

    @property
    def _is_training(self) -> bool:
        return self._oom is not None and self._oom.phase in ("train", "optimizer")

    @cached_property
    def _batch_size(self) -> int | None:
        oom = self._oom
        if oom is None or oom.batch is None:
            return None
        built = (each for each in self._record.of(LoaderBuilt) if each.process == oom.process)
        return next((each.batch_size for each in built if each.loader == oom.batch.loader), None)

    @cached_property
    def _traits(self) -> JobTraits:
        oom, census = self._oom, self._census
        stack = (
            [ExternalFrame(each.file, each.line, each.function, each.source) for each in reversed(oom.stack)]
            if oom
            else []
        )
        traits = JobTraits(stack_text(stack))
        shape = max(oom.batch.shapes, key=len, default=[]) if oom and oom.batch else []
        traits.settle(census.traits if census else {})
        traits.add(*(name for name, holds in (self._whole.traits if self._whole else {}).items() if holds))
        traits.settle(
            {
                "recorded": True,
                "gpu_oom": True,
                "fragmented": True,
                "batch_of_one": (self._batch_size or next(iter(shape), None)) == 1,
                "batch_norm": bool(census and census.batch_norm),
                "images": len(shape) >= 4 and min(shape[-2:]) >= _LEAST_SIDE,
                "ranks": any(each.world_size > 1 for each in self._record.of(RankJoined)),
            }
        )
        if self._is_training:  # gradients are off inside backward and the optimizer
            traits.settle({"trains": True, "no_grad": False})
        traits.settle({"inference": not traits.hold("trains")})
        return traits

    def _options(self, role: str) -> list[JobOption]:
        return [each for each in self._census.options if each.role == role] if self._census else []

    def _obeys(self, option: JobOption) -> bool:
        """A flag may give the total over ranks or over accumulated batches."""
        size = self._batch_size
        return size is None or not isinstance(option.value, int) or option.value % size == 0

    def _remedy(self, name: str) -> Remedy | None:
        remedy = next((each for condition, each in REMEDIES[name].items() if self.has(condition)), None)
        if remedy is None:
            return None
        is_counted = bool(self._census and self._census.traits)
        frees = int(_FREES[name](self)) if name in _FREES and is_counted else None
        if (frees is None and name == "loss") or (frees is not None and frees < self.capacity * _WORTH_SAYING):
            return None
        summary = remedy.summary + self._in_the_script(_ROLES.get(name, name))
        if frees:
            is_partial = name in _BY_THE_BATCH or (self._oom is not None and self._oom.phase == "optimizer")
            about = "at least" if is_partial and not self._whole else "about"
            summary += f". {'Halving that' if name in _HALVED else 'That'} frees {about} {format_size(frees)}"
        return dataclasses.replace(remedy, summary=summary, frees_bytes=frees)

    def _in_the_script(self, role: str) -> str:
        for option in self._options(role):
            is_flag = option.name.startswith("-")
            if role in ("batch", "eval_batch") and not self._obeys(option):
                continue
            if is_flag and option.value in (False, None, "no", "none"):
                return f"; the script has `{option.name}` for that"
            if is_flag and option.value is not True:
                return f"; `{option.name}` is {option.value}"
            if not is_flag and option.value:
                where = f"at {format_location(option.site)}" if option.site else "by default"
                return f"; it is {option.value} {where}"
        return ""


def _halved(adviser: Adviser) -> float:
    return adviser.per_batch / 2


def _state_in_8_bits(adviser: Adviser) -> float:
    return adviser.size_of("optimizer_state") * (0.5 if adviser.has("half_weights") else 0.75)


# What each remedy frees, by rules of thumb. `oomless fit` measures it.
_BY_THE_BATCH: dict[str, Callable[[Adviser], float]] = {
    "recompute": lambda each: each.size_of("activations") * 0.8,
    "offload_rare": lambda each: each.size_of("activations") * 0.9,
    "precision": lambda each: each.size_of("activations") * 0.4,
    "loss": lambda each: each.size_of("logits") * 0.9,
    "kv_cache": lambda each: each.size_of("kv_cache") * 0.9,
    "batch": _halved,
    "eval_batch": _halved,
    "inputs": _halved,
}
_FREES: dict[str, Callable[[Adviser], float]] = {
    **_BY_THE_BATCH,
    "optimizer": _state_in_8_bits,
    "fuse": lambda each: each.size_of("gradients"),
    "adapters": lambda each: each.size_of("gradients", "optimizer_state") * (0.5 if each.has("lora") else 0.95),
    "weights": lambda each: each.size_of("parameters") * (0.7 if each.has("half_weights") else 0.5),
    "free_training": lambda each: each.size_of("other_tensors", "gradients"),
}
