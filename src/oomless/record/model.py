"""A record in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeVar, cast

from ..probe.events.base import Event
from ..probe.events.job import JobStarted, JobStopped
from .status import NodeStatus

SomeEvent = TypeVar("SomeEvent", bound=Event)
# What a second rehearsal changes: the sizes that synthetic values decide, the allocator, or the GPU's capacity.
Variant = Literal["largest", "smallest", "expandable", "tighter", "roomy"]


class Record:
    """The events of all processes on all nodes. At least one is a JobStarted."""

    def __init__(
        self, events: Iterable[Event], then: Record | None = None, folder: Path | None = None, undecoded: int = 0
    ) -> None:
        self.then, self.folder = then, folder
        self.variants: dict[Variant, Record] = {}
        # Of the nodes of a real job that have no end: the last status, and those among them whose launcher is gone.
        self.statuses: dict[str, NodeStatus | None] = {}
        self.cut_off: dict[str, NodeStatus | None] = {}
        self.undecoded = undecoded  # lines that held no event which this release can read
        self._by_class: dict[type, list[Event]] = defaultdict(list)
        self.events = sorted(events, key=lambda event: event.time)
        for event in self.events:
            self._by_class[type(event)].append(event)

    def of(self, kind: type[SomeEvent]) -> list[SomeEvent]:
        """The events of one class, in order of time."""
        return cast(list[SomeEvent], self._by_class.get(kind, []))

    def first(self, kind: type[SomeEvent]) -> SomeEvent | None:
        return next(iter(self.of(kind)), None)

    @property
    def job(self) -> JobStarted:
        return self.of(JobStarted)[0]

    def is_aftermath(self, event: Event) -> bool:
        """Whether oomless had begun to end the job on that node."""
        return any(stop.node == event.node and stop.time <= event.time for stop in self.of(JobStopped))
