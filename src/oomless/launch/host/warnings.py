"""Warns the user of a real job before it reaches a limit of the host."""

from __future__ import annotations

from collections.abc import Callable

import psutil

from ...probe.events.base import Event
from ...sizes import MIB, format_size
from .monitor import HostState

_LEVELS = (0.8, 0.95)  # of a limit; each is announced once
_ROOM_TO_DIAGNOSE = 100 * MIB  # oomless shares the job's cgroup, and must not be what fills it


class HostWarnings:
    rest = 250.0

    def __init__(
        self, say: Callable[[str], None], note_ram: Callable[[int], None], say_cause: Callable[[], None]
    ) -> None:
        """`note_ram` is given what is left at each look. `say_cause` is called with the last warning about RAM."""
        self._say, self._note_ram, self._say_cause = say, note_ram, say_cause
        self._announced: dict[str, int] = {}

    def is_short(self, state: HostState) -> bool:
        return self._level(_ram_share(state)) > self._announced.get("ram", 0)

    def judge(self, state: HostState, processes: list[psutil.Process], events: list[Event]) -> None:
        sample, limits = state.sample, state.limits
        self._note_ram(state.available_bytes)
        if sample is None or not processes:
            return
        owner = "its cgroup allows" if limits.in_cgroup else "this machine has"
        owner = "its cgroup allows before it is slowed to a crawl" if limits.throttles else owner
        is_last = self._warn(
            "ram",
            _ram_share(state),
            f"RAM is running out: {format_size(state.available_bytes)} is left of the "
            f"{format_size(limits.ram_bytes)} that {owner}. The job holds {format_size(sample.needed_bytes)}.",
        )
        if is_last and state.available_bytes > _ROOM_TO_DIAGNOSE:
            self._say_cause()
        if sample.shm_free_bytes is not None and sample.shm_bytes:
            self._warn(
                "shm",
                sample.shm_bytes / (sample.shm_bytes + sample.shm_free_bytes),
                f"/dev/shm is running out: the job holds {format_size(sample.shm_bytes)}, "
                f"and {format_size(sample.shm_free_bytes)} is left.",
            )
        if sample.descriptor_limit:
            self._warn(
                "descriptors",
                sample.descriptors / sample.descriptor_limit,
                f"Open files are running out: process {sample.descriptors_pid} has {sample.descriptors:,} "
                f"of {sample.descriptor_limit:,}.",
            )

    def _warn(self, resource: str, share: float, text: str) -> bool:
        """Warn if a new level is reached, and tell whether it is the last."""
        if self._level(share) <= self._announced.get(resource, 0):
            return False
        self._announced[resource] = self._level(share)
        self._say(text)
        return self._announced[resource] == len(_LEVELS)

    @staticmethod
    def _level(share: float) -> int:
        return sum(share >= level for level in _LEVELS)


def _ram_share(state: HostState) -> float:
    return 1 - state.available_bytes / state.limits.ram_bytes
