"""What the fixes of a plan did, and what they cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from ..probe.events.fixes import FixApplied, FixCost, FixDeclined, FixFailed
from ..probe.events.process import Crash
from ..record.model import Record
from ..sizes import format_size

_LINK_BYTES_PER_SECOND = 10e9  # pageable copies over PCIe 3 or 4, as a rough guide
_NAMED = 3


def notes(record: Record) -> list[str]:
    fatal = _failures(record) if record.of(Crash) else []  # otherwise they are doubts
    return [*fatal, *costs(record), *_declined(record), *_applied(record)]


def doubts(record: Record) -> list[str]:
    """A fix that raised spoils the run even if the script swallowed the exception."""
    return _failures(record)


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
    """Recomputed work and bytes moved, in the process that pays most."""
    found, last = [], _last_costs(record)
    share = max((cost.recomputed_calls / cost.module_calls for cost in last if cost.module_calls), default=0)
    if share:
        found.append(
            f"Recomputing runs {share:.0%} of the layers a second time. "
            f"If forward is a third of a step and layers cost alike, a step takes {share / 3:.0%} longer."
        )
    worst = max(last, key=lambda cost: cost.most_moved_bytes, default=None)
    if worst is not None and worst.most_moved_bytes:
        seconds = 2 * worst.most_moved_bytes / _LINK_BYTES_PER_SECOND
        steps = "rehearsed steps" if record.job.rehearsal else "steps"
        found.append(
            f"Offloading was needed in {max(worst.offloading_passes, 1):,} of {max(worst.passes, 1):,} {steps}. "
            f"The largest moves {format_size(worst.most_moved_bytes)} to the host and back, about {seconds:.1f} s at "
            f"10 GB/s, and holds {format_size(worst.peak_host_bytes)} of RAM."
        )
    return found


def _last_costs(record: Record) -> list[FixCost]:
    return list({(cost.node, cost.pid): cost for cost in record.of(FixCost)}.values())


def _failures(record: Record) -> list[str]:
    texts = (
        f"The plan's {each.fix} cannot be applied to {each.target}: {each.reason}." for each in record.of(FixFailed)
    )
    return list(dict.fromkeys(texts))


def _applied(record: Record) -> list[str]:
    found = []
    for event in {(each.fix, each.target): each for each in record.of(FixApplied)}.values():
        size = format_size(event.size_bytes)
        texts = {
            "drop_graph": f"The graph at {event.target} was dropped.",
            "load_to_cpu": f"{size} loaded at {event.target} stayed in CPU RAM until it was needed.",
            "share_datasets": f"{event.target} is shared as one copy of {size}{event.detail and ', ' + event.detail}.",
            "keep_cuda_out_of_workers": f"Workers were not given {event.detail} ({size}) that the dataset holds.",
            "raise_descriptor_limit": f"The limit on open files was raised {event.detail}.",
        }
        found += [texts[event.fix]] if event.fix in texts else []
    return found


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
