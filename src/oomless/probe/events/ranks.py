"""The ranks of a distributed job."""

from __future__ import annotations

from dataclasses import dataclass

from .base import Event

LIVE_RANKS = "OOMLESS_LIVE_RANKS"  # tells a rank how many of the world's were started


@dataclass
class RankAssigned(Event):
    """A launcher gave this process a rank. It may fail before it joins the others."""

    rank: int


@dataclass
class RankFinished(Event):
    """A rank is exiting, with or without an error."""


@dataclass
class ChildEnded(Event):
    """A child of the writer failed."""

    child_pid: int
    status: int  # negative for a signal


@dataclass
class RanksLeftOut(Event):
    """A rehearsal started only the first ranks."""

    live: int
    real: int
    local_live: int
    local_real: int  # on one machine


@dataclass
class AllRanksNeeded(Event):
    """The job does something that representative ranks cannot stand in for."""

    reason: str
