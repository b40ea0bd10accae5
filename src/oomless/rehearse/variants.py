"""The second rehearsals that an answer needs before it is firm."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from ..diagnose.fake_ranks import needs_all_ranks
from ..diagnose.fragmentation import doubtful_bytes, failed_with_room, filled_by_cache
from ..diagnose.model import Report
from ..diagnose.need import errors_before_failure
from ..diagnose.records import diagnose
from ..diagnose.synthetic_sizes import bound_to_rehearse
from ..diagnose.variants import used_bytes
from ..probe.allocator_settings import with_expandable_segments
from ..record.model import Record, Variant
from ..sizes import TIB
from .config import RehearsalConfig

_SLOWER = 1.25  # extreme sizes give the host more to compute, in a job that may only just have ended in time
_BY_FAR = 1.1  # more than cuDNN saves by plans with smaller workspaces
_ANY_RAM = 64 * TIB


def variants_of(rehearsal: RehearsalConfig, record: Record) -> Iterator[tuple[Variant, RehearsalConfig]]:
    """Each variant of the rehearsal that could change the record's answer. Most records need none.

    The caller adds each to `record.variants` before it asks for the next.
    """
    plan = rehearsal.plan
    if rehearsal.gpu_bytes or (plan and plan.survey) or needs_all_ranks(record):  # those measure, and do not judge
        return
    report, same = diagnose(record), dataclasses.replace(rehearsal, export_snapshot=False, estimates_time=False)
    if rehearsal.finds_need and report.failure and report.failure.kind == "gpu_oom":
        yield "roomy", with_room(same, record)
        report = diagnose(record)
    if sizes := bound_to_rehearse(record, report):
        yield sizes, dataclasses.replace(same, sizes=sizes, seconds=same.seconds * _SLOWER)
    expandable = {} if plan and plan.expandable_segments else with_expandable_segments(rehearsal.environment)
    if expandable and failed_with_room(record, report) and not _needs_more(record):
        yield "expandable", dataclasses.replace(same, environment={**same.environment, **expandable})
    elif expandable and (gpu := filled_by_cache(report)) and not _is_in_doubt(report):
        yield "tighter", dataclasses.replace(same, withheld_bytes=doubtful_bytes(gpu))


def with_room(rehearsal: RehearsalConfig, failed: Record) -> RehearsalConfig:
    """The rehearsal that finds the peak of a job which has run out. It does not judge the host."""
    errors = errors_before_failure(failed)
    return dataclasses.replace(rehearsal, overdraft_after=errors, measures_host=False, ram_bytes=_ANY_RAM)


def _needs_more(record: Record) -> bool:
    """Whether its tensors alone are known to exceed a GPU by far, so that no allocator would make it fit."""
    roomy = record.variants.get("roomy")
    gpus = diagnose(roomy).gpus if roomy else []
    return any(
        used_bytes(gpu) > card.capacity_bytes * _BY_FAR for gpu, card in zip(gpus, record.job.cards, strict=False)
    )


def _is_in_doubt(report: Report) -> bool:
    """Whether it is "unsure" whatever a variant shows. A size is left to its own variant."""
    return any(gap.blocks_ok and gap.code != "synthetic_size" for gap in report.gaps)
