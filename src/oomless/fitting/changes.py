"""The switches of a trainer that change results: which are worth a rehearsal, and at which values."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..probe.events.fixes import FixDeclined
from ..record.plan import Plan
from .search import PlanSearch
from .trial import Rehearser, Trial, room_bytes

_SERIOUS = 0.7  # of what is short: a change that may free this much is tried alone
_HELPS = 0.05  # and one that frees this much is tried with the others
_SAFETY = 1.1
_LOGIT_COPIES = 2.3  # of the float32 logits, which a chunked loss spares


class Change(NamedTuple):
    key: str
    value: Any
    frees_bytes: float


def worthwhile_changes(
    peaks: Mapping[str, int], sizes: Mapping[str, int], batches: Mapping[str, int], room: int
) -> list[Change]:
    """`peaks` are by phase, `sizes` by category and `batches` by role, all of the job as it is on a GPU with room."""
    state, changes = sizes.get("optimizer_state", 0), []
    resident = sizes.get("parameters", 0) + state
    for key, role, phase in (("micro_batch", "batch", "train"), ("eval_batch", "eval_batch", "validation")):
        batch, peak = batches.get(role, 1), peaks.get(phase, 0)
        each = (peak - resident - sizes.get("gradients", 0) * (phase == "train")) / batch
        smaller = [size for size in range(1, batch) if batch % size == 0]
        if smaller and peak > room:
            size = max((size for size in smaller if (batch - size) * each >= (peak - room) * _SAFETY), default=1)
            changes.append(Change(key, size, (batch - size) * each))
    if peaks.get("train", 0) > room:
        changes.append(Change("chunked_loss", True, sizes.get("logits", 0) * _LOGIT_COPIES))
    changes.append(Change("optimizer", "adamw_bnb_8bit", state * 0.75))
    return [each for each in changes if each.frees_bytes >= (max(peaks.values()) - room) * _HELPS > 0]


def rehearse_changes(runner: Rehearser, search: PlanSearch, short: Trial, best: Trial) -> None:
    """Try each that may be enough, and then all together if nothing has fitted. `short` has only the free fixes."""
    base = search.allowed(short.plan)
    measured = runner.measure(base)
    if measured.census is None or not measured.gpus or not short.gpus:
        return
    gpu, room = measured.gpus[0], room_bytes(short.gpus[0])
    sizes = {**measured.census.categories, **gpu.model_state}
    batches = {each.role: each.value for each in measured.census.options if "per_device" in each.name and each.value}
    changes = worthwhile_changes(gpu.phases, sizes, batches, room)
    changes = [each for each in changes if each.key != "optimizer" or not short.has("small_optimizer")]
    fits = best.has_room
    for change in sorted(changes, key=lambda each: -each.frees_bytes):
        if change.frees_bytes >= (max(gpu.phases.values()) - room) * _SERIOUS and (runner.has_time() or not fits):
            fits |= _rehearse(search, base, {change.key: change.value}).has_room
    together = {each.key: each.value for each in changes}
    if together and not fits:
        together["gradient_checkpointing"] = short.has("can_checkpoint") and not short.has("checkpointing")
        if not _rehearse(search, base, together).has_room and "optimizer" in together:
            _rehearse(search, base, {**together, "optimizer": "paged_adamw_8bit"})


def _rehearse(search: PlanSearch, base: Plan, changes: Mapping[str, Any]) -> Trial:
    trial = search.fixed(search.allowed(dataclasses.replace(base, **changes)))
    if changes.get("optimizer") and any("bitsandbytes" in each.reason for each in trial.of(FixDeclined)):
        search.banned.discard(("optimizer", ""))
        return search.fixed(search.allowed(dataclasses.replace(base, **{**changes, "optimizer": "adafactor"})))
    return trial
