"""What a job that runs out would need, from its rehearsal with room, and the smallest GPU that has it."""

from __future__ import annotations

from ..probe.events.gpu import OutOfMemory
from ..probe.events.job import CardOverhead
from ..record.model import Record
from ..virtual.catalog import CATALOG, GpuSpec
from ..virtual.spec import format_spec
from .facts import oldest_architecture
from .gpu_summary import margin_for
from .model import Gpu, Report
from .ooms import unrecovered
from .synthetic_sizes import decided_sizes
from .variants import used_bytes

_FUSED_ATTENTION = (8, 0)  # older GPUs lack it and bf16, so a peak from a newer one says little of them
# These leave no part of the job's GPU memory unseen.
_ELSEWHERE = ("gpu_margin", "late_context", "host_margin", "unconfirmed_host_growth", "fragmentation_decides")


def errors_before_failure(record: Record) -> int:
    """The out-of-memory errors that the job recovered from, before the one that counts."""
    failed = unrecovered(record)
    return max(failed[0].number - 1, 0) if failed else 0


def is_whole(record: Record, report: Report) -> bool:
    """Whether a rehearsal with room met the peak of the whole job."""
    has_open_size = any((each.spread or 2) > 1 for each in decided_sizes(record))
    has_doubt = any(gap.blocks_ok and gap.code not in _ELSEWHERE for gap in report.gaps)
    return report.failure is None and not has_open_size and not has_doubt


def add_need(report: Report, record: Record, roomy: Record, measured: Report) -> None:
    """Replace where the job stopped by what it needs. `measured` is the report of `roomy`."""
    # A job that tries ever more until it fails has no need but the GPU's size.
    allowed = errors_before_failure(record)
    if any(error.number > allowed and error not in unrecovered(roomy) for error in roomy.of(OutOfMemory)):
        return
    whole, failed_in = is_whole(roomy, measured), report.failure and report.failure.phase
    # One that broke off before the phase that failed may have taken it for another.
    has_phases = whole or not failed_in or any(failed_in in twin.phases for twin in measured.gpus)
    for gpu, twin in zip(report.gpus, measured.gpus, strict=False):
        if twin.peak_allocated_bytes or twin.needed_bytes:
            needed = used_bytes(twin)
            gpu.needed_bytes = needed if whole else max(needed, gpu.needed_bytes or 0)
            gpu.needed_is_lower_bound = not whole
            overhead = twin.overhead_bytes or 0
            if has_phases:
                gpu.needed_by_phase = {phase: min(peak + overhead, needed) for phase, peak in twin.phases.items()}
    failed = max(report.gpus, key=lambda gpu: gpu.needed_bytes or 0)
    spec = smallest_gpu(roomy, measured.gpus, larger_than=failed.capacity_bytes or 0) if whole else None
    report.smallest_gpu = format_spec([spec.name] * len(report.gpus)) if spec else None


def smallest_gpu(record: Record, gpus: list[Gpu], larger_than: int = 0) -> GpuSpec | None:
    """The smallest common GPU that holds these peaks with the margin, and that the job's torch has kernels for."""
    own = min(card.capability for card in record.job.cards)
    oldest = max(divmod(oldest_architecture(record), 10), min(own, _FUSED_ATTENTION))
    contexts = max((each.contexts for each in record.of(CardOverhead)), default=1)
    own_context = min(card.context_bytes or 0 for card in record.job.cards)
    libraries = max(max(gpu.overhead_bytes or 0 for gpu in gpus) - contexts * own_context, 0)
    peak = max(used_bytes(gpu) - (gpu.overhead_bytes or 0) for gpu in gpus if gpu.headroom_bytes is not None)

    def would_do(spec: GpuSpec) -> bool:
        needed = peak + libraries + contexts * spec.context_bytes + margin_for(record, spec.card, peak)
        return (
            spec.is_common and spec.compute_capability >= oldest and spec.capacity_bytes >= max(needed, larger_than + 1)
        )

    return min(filter(would_do, CATALOG), key=lambda spec: spec.capacity_bytes, default=None)
