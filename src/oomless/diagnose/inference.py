"""A job that never trains has no validation. Its process cannot know that while it runs, so the report is renamed."""

from __future__ import annotations

import re

from ..probe.events.gpu import OutOfMemory
from ..probe.events.training import OptimizerBuilt, Progress
from ..record.model import Record
from .model import Report

_RENAMED = {"validation batch": "batch", "in validation": "in inference", "Validation builds": "Inference builds"}
_OURS = re.compile("|".join(_RENAMED))


def name_inference(record: Record, report: Report) -> None:
    records = [record, *record.variants.values(), *filter(None, [record.then])]
    if any(each.of(OptimizerBuilt) or any(done.backwards for done in each.of(Progress)) for each in records):
        return
    generates = any(frame.function == "generate" for oom in record.of(OutOfMemory) for frame in oom.stack)

    def renamed(text: str) -> str:
        return _OURS.sub(lambda word: _RENAMED[word[0]], text)

    report.headline = renamed(
        report.headline.replace("in validation", "in generation") if generates else report.headline
    )
    if report.failure and report.failure.phase == "validation":
        report.failure.phase = "inference"
    for finding in report.findings:
        finding.summary, finding.details = renamed(finding.summary), list(map(renamed, finding.details))
    for gpu in report.gpus:
        for peaks in (gpu.phases, gpu.needed_by_phase):
            if "validation" in peaks:
                peaks["inference"] = peaks.pop("validation")
        for sample in gpu.timeline:
            sample.phase = "inference" if sample.phase == "validation" else sample.phase
