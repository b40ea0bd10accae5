"""Decides which GPUs get a rehearsal of their own, and runs those side by side.

The largest GPU of each architecture is rehearsed. A smaller one is judged by that record where it has room, and else
is rehearsed up to its failure. Only the first rehearsal for each count of GPUs measures the host at length.
"""

from __future__ import annotations

import dataclasses
import os
import shutil
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..diagnose.attempts import was_stopped_by_user
from ..diagnose.model import Report
from ..diagnose.records import diagnose
from ..record import layout
from ..record.model import Record
from ..record.reader import read_record
from ..rehearse.config import RehearsalConfig
from ..rehearse.process import rehearse
from ..rehearse.progress import OnProgress, Status
from ..sizes import GIB
from .transfer import is_indifferent, transfer

_RAM_FOR_EACH = 3 * GIB
_OF_THE_HOST = ("host_margin", "unconfirmed_host_growth", "machine_short_of_ram")
# What rehearsals can do to each other through the cores and the RAM.
_OF_COMPANY = ("out_of_time", "unsettled_loop", "partial_search", "partial_stream", "retry_timed_out", *_OF_THE_HOST)


@dataclass(eq=False)
class Candidate:
    spec: str
    config: RehearsalConfig
    folder: Path
    record: Record | None = None  # None where it was judged by another's
    report: Report | None = None

    @property
    def capacity(self) -> int:
        return min(gpu.capacity_bytes for gpu in self.config.gpus)

    @property
    def kind(self) -> tuple[object, ...]:
        """Equal for machines on which a job allocates alike."""
        gpus = self.config.gpus
        return tuple((gpu.compute_capability, gpu.has_nvlink and len(gpus) > 1) for gpu in gpus)


class Rehearsals:
    def __init__(self, candidates: list[Candidate], on_progress: OnProgress) -> None:
        self._candidates = sorted(candidates, key=lambda each: -each.capacity)
        self._on_progress, self._lock, self._stopped = on_progress, threading.Lock(), threading.Event()
        self._leaders = {len(each.config.gpus): each for each in reversed(self._candidates)}
        self._largest = {each.kind: each for each in reversed(self._candidates)}

    def run(self) -> None:
        """Give each candidate its report. After KeyboardInterrupt, some have none."""
        at_once = _at_once(self._candidates[0].config)
        kinds = sorted(self._largest.values(), key=lambda each: -each.capacity)
        self._in_parallel(self._judge_kind, kinds, at_once)
        self._in_parallel(self._rehearse_alone, filter(self._is_in_doubt, self._candidates), 1)

    def _in_parallel(self, work: Callable[[Candidate], None], candidates: Iterable[Candidate], at_once: int) -> None:
        with ThreadPoolExecutor(at_once) as pool:
            try:
                list(pool.map(work, list(candidates)))
            except BaseException:
                self._stopped.set()
                raise

    def _judge_kind(self, largest: Candidate) -> None:
        self._rehearse(largest, measures_host=largest in self._leaders.values())
        for smaller in (each for each in self._candidates if each.kind == largest.kind and each is not largest):
            assert largest.record and largest.report
            smaller.report = transfer(largest.record, smaller.spec, smaller.config.gpus)
            if smaller.report is None:
                roomy = _roomy_record(largest.record, largest.report)
                self._rehearse(smaller, measures_host=False, finds_need=smaller.config.finds_need and roomy is None)
                _lend(roomy, smaller)

    def _is_in_doubt(self, candidate: Candidate) -> bool:
        """Whether a `check` of its own might say otherwise."""
        leader, report = self._leaders[len(candidate.config.gpus)], candidate.report
        assert report and leader.report
        if report.failure and report.failure.kind == "gpu_oom":
            return False
        leader_codes = {gap.code for gap in leader.report.gaps if gap.blocks_ok}
        if candidate is not leader and (leader.report.failure or not leader_codes.isdisjoint(_OF_THE_HOST)):
            return True
        was_crowded = _at_once(candidate.config) > 1 and len(self._largest) > 1
        is_hindered = any(gap.blocks_ok and gap.code in _OF_COMPANY for gap in report.gaps)
        return (was_crowded or candidate is not leader) and (is_hindered or report.failure is not None)

    def _rehearse_alone(self, candidate: Candidate) -> None:
        self._rehearse(candidate, measures_host=True)

    def _rehearse(self, candidate: Candidate, **changes: bool) -> None:
        def tell(status: Status) -> None:
            if self._stopped.is_set():
                raise KeyboardInterrupt
            with self._lock:
                self._on_progress(status._replace(title=f"{candidate.spec}: {status.title}", failure=None))

        tell(Status())
        candidate.folder.mkdir(parents=True, exist_ok=True)
        record = rehearse(dataclasses.replace(candidate.config, **changes), candidate.folder, tell)  # type: ignore[arg-type]
        if was_stopped_by_user(record):
            raise KeyboardInterrupt
        candidate.record, candidate.report = record, diagnose(record)


def _at_once(config: RehearsalConfig) -> int:
    """Rehearsals that share the user's files or a network could get in each other's way."""
    if not config.isolated or config.allow_network:
        return 1
    return max(min(len(os.sched_getaffinity(0)), psutil.virtual_memory().available // _RAM_FOR_EACH), 1)


def _roomy_record(record: Record, report: Report) -> Record | None:
    """A rehearsal of this architecture in which the job had room, if its course did not hang on the GPU's size."""
    roomy = record.variants.get("roomy") if report.failure else record
    return roomy if roomy and record.then is None and is_indifferent(roomy) else None


def _lend(roomy: Record | None, candidate: Candidate) -> None:
    """Make that rehearsal the one from which a failing candidate's need is read."""
    assert candidate.report
    failure = candidate.report.failure
    if roomy and roomy.folder and candidate.config.finds_need and failure and failure.kind == "gpu_oom":
        shutil.copytree(roomy.folder / layout.NODES, candidate.folder / layout.VARIANTS / "roomy" / layout.NODES)
        candidate.record = read_record(candidate.folder)
        candidate.report = diagnose(candidate.record)
