"""The sentence that says what a log's first failure was."""

from __future__ import annotations

import re

from ...sizes import format_size
from ..advice.traits import JobTraits
from ..model import Failure
from .first_failure import FirstFailure

_EVENTS = {
    "gpu_oom": "ran out of GPU memory",
    "host_oom": "ran out of CPU RAM",
    "shared_memory": "ran out of shared memory",
    "file_descriptors": "ran out of open files",
    "worker_crash": "lost a DataLoader worker",
    "collective_timeout": "timed out waiting for other ranks",
    "hang": "hung waiting for the DataLoader",
    "not_memory": "failed, and the log does not blame memory",
}
_PHASES = {
    "resume": " while loading a checkpoint",
    "optimizer": " in the optimizer's step",
    "validation": " in validation",
    "save": " while saving",
}
_HEDGES = {"likely": "probably {}", "possible": "may have {}"}


def headline(first: FirstFailure, failure: Failure, traits: JobTraits) -> str:
    pattern = first.match.pattern
    # The rank that reports a timeout is not the one at fault.
    who = f"Rank {failure.rank}" if failure.rank is not None and first.kind != "collective_timeout" else "The job"
    if pattern.event and pattern.kind == first.kind:
        return f"{who} {pattern.event}"
    if pattern.weight == "warning":
        return "This log shows a warning, and no failure"
    if traits.hold("mentions_memory"):
        return f"{who} failed, perhaps for lack of memory, though its error does not say so"
    event = re.sub("^may have ran", "may have run", _HEDGES.get(pattern.weight, "{}").format(_EVENTS[first.kind]))
    where = _PHASES.get(failure.phase or "", " while generating" if traits.hold("gpu_oom generates") else "")
    if first.node:
        where = f" in the {first.node} node"
    request = f", asking for {format_size(failure.requested_bytes)}" if failure.requested_bytes else ""
    return f"{who} {event}{where}{', and carried on' if traits.hold('swallowed') else request}"
