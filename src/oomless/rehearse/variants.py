"""The second rehearsals that an answer needs before it is firm."""

from __future__ import annotations

import dataclasses

from ..diagnose.fake_ranks import needs_all_ranks
from ..diagnose.fragmentation import doubtful_bytes, failed_with_room, filled_by_cache
from ..diagnose.model import Report
from ..diagnose.records import diagnose
from ..diagnose.synthetic_sizes import bound_to_rehearse
from ..probe.allocator_settings import with_expandable_segments
from ..record.model import Record, Variant
from .config import RehearsalConfig

_SLOWER = 1.25  # extreme sizes give the host more to compute, in a job that may only just have ended in time


def variants_of(rehearsal: RehearsalConfig, record: Record) -> list[tuple[Variant, RehearsalConfig]]:
    """Each variant of the rehearsal that could change the record's verdict. Most records need none."""
    plan = rehearsal.plan
    if rehearsal.gpu_bytes or (plan and plan.survey) or needs_all_ranks(record):  # those measure, and do not judge
        return []
    report, same = diagnose(record), dataclasses.replace(rehearsal, export_snapshot=False)
    found: list[tuple[Variant, RehearsalConfig]] = []
    sizes = bound_to_rehearse(record, report)
    if sizes:
        found.append((sizes, dataclasses.replace(same, sizes=sizes, seconds=same.seconds * _SLOWER)))
    expandable = {} if plan and plan.expandable_segments else with_expandable_segments(rehearsal.environment)
    if expandable and failed_with_room(record, report):
        found.append(("expandable", dataclasses.replace(same, environment={**same.environment, **expandable})))
    elif expandable and (gpu := filled_by_cache(report)) and not _is_in_doubt(report):
        found.append(("tighter", dataclasses.replace(same, withheld_bytes=doubtful_bytes(gpu))))
    return found


def _is_in_doubt(report: Report) -> bool:
    """Whether it is "unsure" whatever a variant shows. A size is left to its own variant."""
    return any(gap.blocks_ok and gap.code != "synthetic_size" for gap in report.gaps)
