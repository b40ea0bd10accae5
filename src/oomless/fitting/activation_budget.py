"""Turns a survey of what a model saves for backward into plans that recompute or offload it."""

from __future__ import annotations

import dataclasses

from ..diagnose.blocks import choose_blocks, saved_bytes
from ..probe.events.fixes import FixCost
from ..probe.events.gpu import GpuMemory
from ..record.plan import Plan
from ..sizes import MIB
from .select_fixes import Fix, without
from .trial import Trial, spare_bytes

_ESTIMATE = 1.1  # more is freed than a measured peak asks for, because what a block frees is an estimate
_STEPS = 64  # a budget is rounded down to about this fraction of the GPU, so that it reads well
_OFFLOAD = ("offload_above", "")


class ActivationBudget:
    """Makes plans that keep a given number of bytes off the GPU at the largest batch."""

    def __init__(self, survey: Trial) -> None:
        self._record = max(survey.records, key=saved_bytes)
        self.saved_bytes = saved_bytes(self._record)
        self.capacity = min(gpu.capacity_bytes or 0 for gpu in survey.gpus)
        # Other phases may peak higher than training, but they do not hold its activations.
        self._room = min(
            spare_bytes(gpu) + max(gpu.phases.values(), default=0) - gpu.phases.get("train", 0) for gpu in survey.gpus
        )
        trained = [each for each in survey.of(GpuMemory) if each.phase == "train"]
        self._resident = max((sum(each.categories.values()) for each in trained), default=0)

    def first_guess(self, short: Trial) -> int:
        """Estimate the bytes to free.

        `short` is the same job with nothing saved. If it ran to its end, its peak is known.
        """
        lacking = -spare_bytes(short.gpus[0]) if short.gpus else 0
        if short.report.failure is None:
            return int(lacking * _ESTIMATE) + 1
        return max(self.saved_bytes - self._room, lacking, 1)

    def plan(self, base: Plan, wanted: int, recompute: bool, banned: set[Fix]) -> Plan:
        """Make a plan that frees `wanted` bytes. Offloading does what recomputing cannot, or may not."""
        choice = choose_blocks(self._record, wanted)
        plan = without(dataclasses.replace(base, recompute=choice.blocks if recompute else []), banned)
        if _OFFLOAD in banned or (choice.freed_bytes >= wanted and plan.recompute == choice.blocks):
            return plan
        unit = 1 << max(self.capacity // _STEPS, MIB).bit_length() - 1
        return dataclasses.replace(
            plan, offload_above=max(self._resident + self.saved_bytes - wanted, 0) // unit * unit
        )


def fails_rarely(trial: Trial) -> bool:
    """Whether only rare batches fail. Offloading is then the cheaper, since ordinary batches pay nothing for it."""
    return "large_sample" in trial.causes and "too_large" not in trial.causes


def offloads_mostly(trial: Trial) -> bool:
    return any(cost.offloading_passes * 2 > cost.passes > 0 for cost in trial.of(FixCost)[-1:])
