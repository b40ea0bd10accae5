"""One rehearsal of one plan, and what it says about room."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from ..diagnose.host.usage import HostUsage, usages
from ..diagnose.model import HOST_KINDS, Gpu, Report
from ..probe.events.census import Census
from ..record.model import Record, SomeEvent
from ..record.plan import Plan


@dataclass(eq=False)
class Trial:
    plan: Plan
    record: Record
    report: Report
    gpu_bytes: int | None = None  # set where the GPUs were resized, to measure and not to judge

    @property
    def records(self) -> list[Record]:
        return [self.record, *filter(None, [self.record.then])]

    @property
    def batch(self) -> int:
        return self.plan.batch or 0

    def of(self, kind: type[SomeEvent]) -> list[SomeEvent]:
        return [event for record in self.records for event in record.of(kind)]

    @property
    def kind(self) -> str | None:
        """The kind of the failure, unless the rehearsal itself may be to blame."""
        is_own = self.report.verdict == "fails" or self.doubts & {"fragmentation_decides", "synthetic_size"}
        return self.report.failure.kind if self.report.failure and is_own else None

    @property
    def doubts(self) -> set[str]:
        return {gap.code for gap in self.report.gaps if gap.blocks_ok}

    @property
    def causes(self) -> set[str]:
        return {finding.cause for finding in self.report.findings}

    @property
    def census(self) -> Census | None:
        """The fullest."""
        return max(self.of(Census), key=lambda each: each.allocated_bytes, default=None)

    def has(self, trait: str) -> bool:
        return any(each.traits.get(trait) for each in self.of(Census))

    @property
    def gpus(self) -> list[Gpu]:
        """The GPUs that were used, the tightest first."""
        used = [gpu for gpu in self.report.gpus if gpu.headroom_bytes is not None and gpu.overhead_bytes]
        return sorted(used, key=spare_bytes)

    @cached_property
    def hosts(self) -> list[HostUsage]:
        return [usage for record in self.records for usage in usages(record)]

    @property
    def lacks_gpu(self) -> bool:
        is_close = any(spare_bytes(gpu) < 0 for gpu in self.gpus) or "fragmentation_decides" in self.doubts
        return self.kind == "gpu_oom" or (self.kind is None and is_close)

    @property
    def lacks_ram(self) -> bool:
        return self.kind == "host_oom" or any(host.ram.is_close for host in self.hosts)

    @property
    def lacks_shm(self) -> bool:
        return self.kind == "shared_memory" or any(host.shm.is_close for host in self.hosts)

    @property
    def lacks_descriptors(self) -> bool:
        return self.kind == "file_descriptors" or any(host.descriptors.is_close for host in self.hosts)

    @property
    def lacks_room(self) -> bool:
        """Whether a plan could matter. Otherwise the job is ok, or fails or is in doubt for another reason."""
        if self.kind not in (None, "gpu_oom", *HOST_KINDS):
            return False
        return self.lacks_gpu or self.lacks_ram or self.lacks_shm or self.lacks_descriptors

    @property
    def is_blocked(self) -> bool:
        """Whether the job stopped for a reason that is not room."""
        return self.report.failure is not None and not self.lacks_room

    @property
    def has_room(self) -> bool:
        """Whether the job ran with room to spare, though other doubts may remain."""
        return self.report.failure is None and not self.lacks_room

    @property
    def tight_phase(self) -> str | None:
        """The phase in which a GPU ran out, or else was fullest."""
        if self.kind == "gpu_oom" and self.report.failure:
            phase = self.report.failure.phase
        else:
            phases = self.gpus[0].phases if self.gpus else {}
            phase = max(phases, key=phases.__getitem__, default=None)
        return "validation" if phase == "inference" else phase


def spare_bytes(gpu: Gpu) -> int:
    """The headroom beyond the margin that "ok" asks for. After an error it is an upper bound."""
    return (gpu.headroom_bytes or 0) - (gpu.margin_bytes or 0)


def room_bytes(gpu: Gpu) -> int:
    """The highest allocated peak that would be "ok"."""
    return peak_bytes(gpu) + spare_bytes(gpu)


def peak_bytes(gpu: Gpu) -> int:
    """The allocated peak as the verdict counts it: with projected growth, and without cuDNN's trials."""
    return (gpu.capacity_bytes or 0) - (gpu.headroom_bytes or 0) - (gpu.overhead_bytes or 0)


class Rehearser(Protocol):
    """What a search needs of the world."""

    def rehearse(self, plan: Plan, gpu_bytes: int | None = None) -> Trial: ...

    def measure(self, plan: Plan) -> Trial:
        """Rehearse on GPUs and a host so large that nothing runs out."""

    def has_time(self) -> bool:
        """Whether there is time for a rehearsal that could only improve on an answer in hand."""
