"""The measured pace of a job's loaders."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from ...probe.events.host import WorkersStarted, WorkersStarting
from ...probe.events.timing import BatchLoaded, WorkCounted
from ...record.model import Record


@dataclass(frozen=True)
class LoaderPace:
    batch_seconds: float  # in one process
    workers: int
    batches: float  # in the whole job
    start_seconds: float  # for all its epochs, until each has its first batch
    trains: bool


def loader_paces(record: Record, work: WorkCounted) -> list[LoaderPace]:
    plans = {each.loader: each for each in record.of(WorkersStarting) if each.process == work.process}
    paces = []
    for number, batches in work.batches.items():
        starts = [each for each in record.of(WorkersStarted) if (each.process, each.loader) == (work.process, number)]
        pids = {pid for start in starts for pid in start.pids}
        loads = [
            each
            for each in record.of(BatchLoaded)
            if each.node == work.node and (each.pid in pids or (each.pid, each.loader) == (work.pid, number))
        ]
        if not loads:
            continue
        # A process's first batch also imports modules and opens files.
        later = [each.seconds for each in loads if not each.is_first]
        seconds = statistics.fmean(later) if later else statistics.median(each.seconds for each in loads)
        plan, epochs = plans.get(number), work.epochs.get(number, 1)
        starting = min((each.seconds for each in starts), default=0) * (1 if plan and plan.persistent else epochs)
        waits = starting + seconds * epochs * (1 - 1 / plan.workers) if plan and plan.workers else 0
        paces.append(LoaderPace(seconds, plan.workers if plan else 0, batches, waits, number in work.training_loaders))
    return paces
