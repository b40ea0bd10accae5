"""Checks that `{batch}` and `{accumulate}` really change what the script does."""

from __future__ import annotations

from dataclasses import dataclass

from ..diagnose.gaps import gap
from ..diagnose.model import Gap
from ..probe.events.batches import BatchTrained, UpdateCounted
from ..probe.events.census import Census
from ..probe.events.data import VARIES, DataSearched
from ..probe.events.gpu import OutOfMemory
from ..probe.events.process import RankJoined
from ..probe.events.training import LoaderBuilt
from ..sizes import format_size
from .trial import Trial

_NOISE = 0.02  # of the peak, where a loader says that nothing changed


@dataclass
class Batch:
    """The batch that training got, as far as a trial shows it."""

    asked: int
    loader_size: int | None
    shapes: list[list[int]]
    memory: int | None  # at the peak of training, or at its error
    varies: bool  # its samples differ in size, so memory proves nothing


def batch_seen(trial: Trial) -> Batch | None:
    """The batch that training got. None if the job did not get as far as training."""
    record = trial.record
    trained = record.first(BatchTrained)
    oom = next((each for each in record.of(OutOfMemory) if each.phase == "train"), None)
    event = trained or oom
    if event is None:
        return None
    source = trained or (oom.batch if oom else None)
    key = (event.process, source.loader if source else None)
    size = next((each.batch_size for each in record.of(LoaderBuilt) if (each.process, each.loader) == key), None)
    peak = max((gpu.phases.get("train", 0) for gpu in trial.gpus), default=0)
    memory = oom.allocated_bytes + (oom.requested_bytes or 0) if oom else peak or None
    varies = any(each.largest_bytes > each.smallest_bytes * VARIES for each in record.of(DataSearched))
    return Batch(trial.plan.batch or 0, size, source.shapes if source else [], memory, varies)


def batch_changed(small: Batch, large: Batch) -> bool | None:
    """Whether the batch followed its argument. None where there is nothing to tell by."""
    if small.loader_size != large.loader_size:
        return True
    pairs = zip(small.shapes, large.shapes, strict=False)
    sides = [each for one, other in pairs for each in zip(one, other, strict=False)]
    if any(one and one * large.asked == other * small.asked for one, other in sides):
        return True
    has_loader = (small.loader_size or 0) > 1
    if has_loader and (small.varies or large.varies):
        return False
    if small.memory and large.memory:
        return abs(large.memory - small.memory) > small.memory * _NOISE * has_loader
    return small.shapes != large.shapes if has_loader or small.shapes else None


def _extremes(trials: list[Trial]) -> tuple[Batch, Batch] | None:
    """The smallest and the largest batch that were seen under the same fixes."""
    alike = [trial for trial in trials if trial.plan.without_sizes() == trials[-1].plan.without_sizes()]
    seen = sorted(filter(None, map(batch_seen, alike)), key=lambda batch: batch.asked)
    return (seen[0], seen[-1]) if seen and seen[0].asked < seen[-1].asked else None


def obeys_batch(trials: list[Trial]) -> bool | None:
    extremes = _extremes(trials) if trials else None
    return batch_changed(*extremes) if extremes else None


def batch_is_ignored(trials: list[Trial]) -> str:
    extremes = _extremes(trials)
    assert extremes is not None
    small, large = extremes
    if (small.loader_size or 0) > 1:
        same = f"its batches have {small.loader_size} samples"
    else:
        same = f"its batches have shape {small.shapes[0]}" if small.shapes else f"it takes {format_size(small.memory)}"
    return f"The script ignores its batch argument: {same} whether {{batch}} is {small.asked} or {large.asked}"


def update_seen(trial: Trial) -> UpdateCounted | None:
    """The longest optimizer update that was counted, since the end of an epoch may cut one short."""
    return max(trial.record.of(UpdateCounted), key=lambda update: update.backwards, default=None)


def accumulate_is_ignored(trials: list[Trial]) -> str | None:
    """Say how the job ignores {accumulate}, if it does.

    A script may make several backward passes for each batch, but their number must follow the argument.
    """
    seen = {trial.plan.accumulate or 1: update.backwards for trial in trials if (update := update_seen(trial))}
    rates = {backwards / asked for asked, backwards in seen.items()}
    if len(rates) <= 1 and all(rate.is_integer() for rate in rates):
        return None
    counts = ", and ".join(
        f"{backwards} backward pass{'es' * (backwards != 1)} when {{accumulate}} is {asked}"
        for asked, backwards in list(seen.items())[:2]
    )
    return f"The script ignores its accumulation argument: an optimizer step has {counts}"


def ranks_of(trial: Trial) -> int:
    return max((joined.world_size for joined in trial.record.of(RankJoined)), default=1)


def has_batch_norm(trial: Trial) -> bool:
    return any(each.batch_norm for each in trial.of(BatchTrained)) or any(each.batch_norm for each in trial.of(Census))


def argument_gaps(trials: list[Trial], chosen: Trial, total: int | None) -> list[Gap]:
    """Why an optimizer step may not see the samples that the plan says."""
    found, plan, batch = [], chosen.plan, batch_seen(chosen)
    updates = [(trial.plan.accumulate or 1, update) for trial in trials if (update := update_seen(trial))]
    if (plan.accumulate or 1) > 1 and not any(asked > 1 for asked, _ in updates):
        found.append(gap("unchecked_accumulation"))
    if total and (plan.accumulate or 1) > 1 and any(0 < update.batches < asked for asked, update in updates):
        found.append(gap("split_batch", total=total))
    if total and batch and (size := batch.loader_size or 0) > 1 and size != batch.asked:
        found.append(gap("scaled_batch", asked=batch.asked, size=size, seen=total * size // batch.asked, total=total))
    return found
