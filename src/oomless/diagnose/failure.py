"""Picks the failure that a report is about: the first real one, not the last error."""

from __future__ import annotations

from collections.abc import Callable

from ..probe.events.job import JobStarted
from ..record.model import Record
from .crashes import crash_incidents
from .facts import fact, rank_of
from .growth import growth_incidents
from .hangs import hang_incidents
from .host.incidents import host_incidents
from .incident import Incident
from .ooms import gpu_incidents
from .ranks import rank_incidents

_SOURCES: tuple[Callable[[Record], list[Incident]], ...] = (
    gpu_incidents,
    growth_incidents,
    host_incidents,
    hang_incidents,
    rank_incidents,
    crash_incidents,
)
_SAME_MOMENT = 5.0  # seconds by which the evidence for an error may be recorded after the error itself


@fact
def first_incident(record: Record) -> Incident | None:
    incident = min((each for source in _SOURCES for each in source(record)), key=_order, default=None)
    if incident is None:
        return None
    failure = incident.failure
    if failure.rank is None:
        failure.rank = rank_of(record, incident.process)
    several_nodes = len(record.of(JobStarted)) > 1
    failure.node = (incident.process[0] if incident.process else failure.node) if several_nodes else None
    if failure.rank is not None:
        incident.headline += f" (rank {failure.rank}{f' on {failure.node}' if failure.node else ''})"
    return incident


def _order(incident: Incident) -> tuple[bool, float]:
    """A sort key for incidents.

    What happened comes before what is projected, and a measured cause before the error that it led to.
    """
    unexplained = incident.failure.kind == "not_memory"
    return incident.failure.projected, incident.time + _SAME_MOMENT * unexplained
