"""The figures of one GPU out-of-memory error, and the rules that need nothing else."""

from __future__ import annotations

from dataclasses import dataclass

from ...probe.events.gpu import OutOfMemory
from ...record.logs.figures import Figures, read_figures
from ...record.logs.matches import squash
from ...sizes import MIB
from ..model import Cause

# Shares of the GPU.
OTHERS = 0.25  # more than one process's context and libraries ever take
_HUGE = 0.8
_FRAGMENTED = 0.1

_PHASE_CAUSES: dict[str | None, Cause] = {
    "resume": "checkpoint_load",
    "optimizer": "optimizer_state",
    "validation": "validation",
}


@dataclass(frozen=True)
class OomFacts:
    """The figures of one out-of-memory error, in bytes, from a record, a log or a snapshot. None where unknown."""

    requested: int | None
    capacity: int | None
    allocated: int | None
    reserved: int | None
    free: int | None
    allowed: int | None = None  # by a per-process memory fraction
    other: int | None = None  # this process's own, outside the allocator

    @classmethod
    def of_event(cls, oom: OutOfMemory) -> OomFacts:
        allowed = read_figures(squash(oom.message))[0].allowed
        figures = oom.capacity_bytes, oom.allocated_bytes, oom.reserved_bytes, oom.free_bytes
        return cls(oom.requested_bytes, *figures, allowed)

    @classmethod
    def of_message(cls, said: Figures) -> OomFacts:
        return cls(said.requested, said.capacity, said.allocated, said.reserved, said.free, said.allowed, said.other)

    def share(self, size: float) -> float:
        """The fraction of the GPU that so many bytes are."""
        return size / max(self.capacity or 0, 1)

    @property
    def unallocated(self) -> int:
        """What the allocator had reserved, and no tensor used."""
        return max((self.reserved or 0) - (self.allocated or 0), 0)

    @property
    def outside_allocator(self) -> int | None:
        """What the context, libraries and other processes held."""
        if self.capacity is None or self.free is None or self.reserved is None:
            return None
        return self.capacity - self.free - self.reserved

    @property
    def is_crowded(self) -> bool:
        """Whether more was held outside the allocator than one process can account for."""
        return self.share(self.outside_allocator or 0) > OTHERS

    @property
    def has_room(self) -> bool:
        """Whether plainly more was free than was asked for. The driver never hands out its last few megabytes."""
        return self.requested is not None and (self.free or 0) > 1.1 * self.requested + 32 * MIB

    @property
    def hit_own_cap(self) -> bool:
        held, requested = self.reserved or self.allocated or 0, self.requested or 0
        return bool(self.allowed and held + requested > self.allowed and (self.free or 0) >= requested)

    @property
    def is_huge_request(self) -> bool:
        return self.share(self.requested or 0) >= _HUGE

    @property
    def is_fragmented(self) -> bool:
        would_cover = self.unallocated + (self.free or 0) >= (self.requested or 0)
        return would_cover and self.share(self.unallocated) >= _FRAGMENTED

    def likeliest_cause(self, phase: str | None, over_block_limit: bool = False) -> Cause | None:
        """Name a cause from the figures and the phase alone.

        The phase comes early, since it is the only sign here of a kept graph or checkpoint. A record shows those.
        """
        if self.is_crowded:
            return "other_process"
        if phase in _PHASE_CAUSES:
            return _PHASE_CAUSES[phase]
        if over_block_limit:
            return "single_huge_request"
        if self.requested is None or not self.capacity:
            return None
        if self.hit_own_cap:
            return "memory_fraction"
        if self.has_room:
            return None
        if self.is_huge_request:
            return "single_huge_request"
        if self.allocated is None:
            return None
        if self.reserved is None:  # what else is on the GPU is unknown
            return "too_large" if self.share(self.allocated + (self.other or 0) + self.requested) > 0.5 else None
        return "fragmentation" if self.is_fragmented else "too_large"
