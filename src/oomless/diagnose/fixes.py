"""What the fixes of a plan did, and what they cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ..probe.events.fixes import FixApplied, FixCost, FixDeclined, FixFailed
from ..probe.events.process import Crash
from ..probe.fixes.table import FIXES
from ..record.model import Record
from ..sizes import format_size
from .facts import fact
from .gaps import gap
from .model import Gap

_LINK_BYTES_PER_SECOND = 10e9  # pageable copies over PCIe 3 or 4, as a rough guide
_NAMED = 3


def notes(record: Record) -> list[str]:
    fatal = [each.summary for each in failed_fixes(record)] if record.of(Crash) else []  # otherwise they are gaps
    return [*fatal, *costs(record), *_declined(record), *_applied(record)]


@fact
def applied_fixes(record: Record) -> dict[str, set[str]]:
    """For each key of the plan that took effect, its targets."""
    targets = defaultdict(set)
    for event in record.of(FixApplied):
        targets[event.fix].add(event.target)
    return dict(targets)


def extra_host_bytes(record: Record) -> int:
    """Offloaded activations that a real run would hold on one node, but that this rehearsal only counted."""
    by_node: dict[str, int] = defaultdict(int)
    for cost in _last_costs(record):
        by_node[cost.node] += 0 if cost.host_is_real else cost.peak_host_bytes
    return max(by_node.values(), default=0)


def costs(record: Record) -> list[str]:
    """Describe the recomputed work and the bytes moved, in the process that pays most."""
    found, last = [], _last_costs(record)
    if share := recomputed_share(record):
        found.append(
            f"Activation checkpointing runs {share:.0%} of the layers a second time. "
            f"If forward is a third of a step and layers cost alike, a step takes {share / 3:.0%} longer."
        )
    worst = max(last, key=lambda cost: cost.most_moved_bytes, default=None)
    if worst is not None and worst.most_moved_bytes:
        seconds = 2 * worst.most_moved_bytes / _LINK_BYTES_PER_SECOND
        steps = "rehearsed steps" if record.job.rehearsal else "steps"
        found.append(
            f"Offloading was needed in {max(worst.offloading_passes, 1):,} of {max(worst.passes, 1):,} {steps}. "
            f"The largest moves {format_size(worst.most_moved_bytes)} to CPU RAM and back, about {seconds:.1f} s at "
            f"10 GB/s, and holds {format_size(worst.peak_host_bytes)} of RAM."
        )
    return found


def recomputed_share(record: Record) -> float:
    """Of the calls of layers."""
    return max(
        (cost.recomputed_calls / cost.module_calls for cost in _last_costs(record) if cost.module_calls), default=0
    )


def offloading_seconds(record: Record) -> float:
    """For a mean step of those that ran."""
    return (
        max((cost.moved_bytes / max(cost.passes, 1) for cost in _last_costs(record)), default=0)
        / _LINK_BYTES_PER_SECOND
    )


def _last_costs(record: Record) -> list[FixCost]:
    return list({(cost.node, cost.pid): cost for cost in record.of(FixCost)}.values())


def failed_fixes(record: Record) -> list[Gap]:
    """The fixes that raised. They spoil the run even if the script swallowed the exception."""
    found = (gap("fix_failed", fix=each.fix, target=each.target, reason=each.reason) for each in record.of(FixFailed))
    return list(dict.fromkeys(found))


def _applied(record: Record) -> list[str]:
    events = {(each.fix, each.target): each for each in record.of(FixApplied)}.values()
    return [
        FIXES[each.fix].applied.format(
            target=each.target, size=format_size(each.size_bytes), detail=each.detail, comma=each.detail and ", "
        )
        for each in events
        if each.fix in FIXES and FIXES[each.fix].applied
    ]


def _declined(record: Record) -> list[str]:
    applied = applied_fixes(record)
    targets: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for event in record.of(FixDeclined):
        if event.target or event.fix not in applied:  # a child inherits a limit that its parent has raised
            targets[event.fix, event.reason][event.target] = None
    return [f"The plan's {fix} was declined{_at(names)}: {reason}." for (fix, reason), names in targets.items()]


def _at(targets: Iterable[str]) -> str:
    names = [name for name in targets if name]
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return f" for {', '.join(names[:_NAMED])}{more}" if names else ""
