"""Warns the user of a real job before it reaches a limit of the host."""

from __future__ import annotations

from collections.abc import Callable

import psutil

from ...probe.events.base import Event
from ...sizes import format_size
from .monitor import HostState

_LEVELS = (0.8, 0.95)  # of a limit; each is announced once


class HostWarnings:
    rest = 250.0

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._announced: dict[str, int] = {}

    def is_short(self, state: HostState) -> bool:
        return self._level(_ram_share(state)) > self._announced.get("ram", 0)

    def judge(self, state: HostState, processes: list[psutil.Process], events: list[Event]) -> None:
        sample, limits = state.sample, state.limits
        if sample is None or not processes:
            return
        owner = "its cgroup allows" if limits.in_cgroup else "this machine has"
        self._warn(
            "ram",
            _ram_share(state),
            f"RAM is running out: {format_size(state.available_bytes)} is left of the "
            f"{format_size(limits.ram_bytes)} that {owner}. The job holds {format_size(sample.needed_bytes)}.",
        )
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

    def _warn(self, resource: str, share: float, text: str) -> None:
        if self._level(share) > self._announced.get(resource, 0):
            self._announced[resource] = self._level(share)
            self._say(text)

    @staticmethod
    def _level(share: float) -> int:
        return sum(share >= level for level in _LEVELS)


def _ram_share(state: HostState) -> float:
    return 1 - state.available_bytes / state.limits.ram_bytes
