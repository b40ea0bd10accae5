"""What a job's processes use, and whether that amounts to work."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from ..host_memory import read_figures
from .sockets import carried_bytes
from .threads import has_running_thread, stat_fields

# Per second. Below these lie a launcher's polling, and a logger's reports of the machine's state.
_BUSY_SHARE, _BUSY_SIDE_SHARE = 0.05, 0.25
_WORKING_BYTES = 64 << 10
_WORKING_FAULTS, _WORKING_MAJOR_FAULTS = 200, 5
# For each call. Trackers list processes by reading thousands of small files in /proc.
_BULK_BYTES = 1 << 10
_OWN_AND_CHILDRENS = ((0, 1), (2, 3), (4, 6), (5, 7))  # among the fields of `stat` from minflt to cstime


class Usage(NamedTuple):
    """The totals of a thread, or of a process with its children that have ended."""

    cpu_seconds: float = 0
    faults: int = 0
    major_faults: int = 0
    read_bytes: int = 0
    written_bytes: int = 0
    calls: int = 0
    storage_bytes: int = 0  # read from a disk or a file server, also through a mapping

    def less(self, other: Usage) -> Usage:
        return Usage._make(own - others for own, others in zip(self, other, strict=True))


def _read_usage(folder: Path, with_children: bool) -> Usage:
    figures, io = list(map(int, stat_fields(folder / "stat")[7:15])), read_figures(folder / "io")
    minor, major, user, system = (sum(figures[n] for n in each[: 1 + with_children]) for each in _OWN_AND_CHILDRENS)
    return Usage(
        cpu_seconds=(user + system) / os.sysconf("SC_CLK_TCK"),
        faults=minor + major,
        major_faults=major,
        read_bytes=io.get("rchar", 0),
        written_bytes=io.get("wchar", 0),
        calls=io.get("syscr", 0) + io.get("syscw", 0),
        storage_bytes=io.get("read_bytes", 0),
    )


@dataclass
class JobUsage:
    """What each process has used up to one moment."""

    time: float = field(default_factory=time.monotonic)
    processes: dict[int, Usage] = field(default_factory=dict)
    main_threads: dict[int, Usage] = field(default_factory=dict)
    sockets: dict[int, int] = field(default_factory=dict)  # the bytes that each has carried
    unwritten_bytes: int | None = None  # of the machine's page cache, while a process waits for a disk

    @classmethod
    def of(cls, processes: Sequence[psutil.Process]) -> JobUsage:
        usage = cls(sockets=carried_bytes(process.pid for process in processes))
        for process in processes:
            pid = process.pid
            with contextlib.suppress(IndexError, psutil.Error):  # it has ended
                main = _read_usage(Path(f"/proc/{pid}/task/{pid}"), with_children=False)
                usage.processes[pid], usage.main_threads[pid] = _read_usage(Path(f"/proc/{pid}"), True), main
                if process.status() == psutil.STATUS_DISK_SLEEP:
                    memory = read_figures(Path("/proc/meminfo"))
                    usage.unwritten_bytes = memory.get("Dirty", 0) + memory.get("Writeback", 0)
        return usage

    def since(self, before: JobUsage, pid: int) -> tuple[Usage, Usage]:
        """What a process's main thread has used since then, and what all its others have."""
        whole = self.processes.get(pid, Usage()).less(before.processes.get(pid, Usage()))
        main = self.main_threads.get(pid, Usage()).less(before.main_threads.get(pid, Usage()))
        return main, whole.less(main)

    def busy_since(self, before: JobUsage) -> set[int]:
        """The processes that have been busy since then.

        On a crowded machine a process may want the CPU and hardly get it.
        """
        least = _BUSY_SHARE * (self.time - before.time)
        used = {pid: sum(each.cpu_seconds for each in self.since(before, pid)) for pid in self.processes}
        return {pid for pid in used if used[pid] > least or (used[pid] > least / 4 and has_running_thread(pid))}

    def worked_since(self, before: JobUsage, ignored: Collection[int] = ()) -> bool:
        """Whether data was read, written or sent, or a busy thread kept touching new memory."""
        seconds, busy = self.time - before.time, self.busy_since(before)
        moved = 0 if ignored else sum(size - before.sockets.get(inode, 0) for inode, size in self.sockets.items())
        faults = major_faults = 0
        for pid in self.processes.keys() - set(ignored):
            main, side = self.since(before, pid)
            side_bytes = side.read_bytes + side.written_bytes
            moved += max(main.read_bytes + main.written_bytes, main.storage_bytes)
            moved += max(side_bytes * (side_bytes >= _BULK_BYTES * side.calls), side.storage_bytes)
            faults += main.faults * (pid in busy) + side.faults * (side.cpu_seconds > _BUSY_SIDE_SHARE * seconds)
            major_faults += main.major_faults + side.major_faults
        rates = (moved / _WORKING_BYTES, faults / _WORKING_FAULTS, major_faults / _WORKING_MAJOR_FAULTS)
        return max(rates) > max(seconds, 1)


class Writeback:
    """Tells a long `fsync` from a dead disk: the pages that wait to be written keep getting fewer."""

    def __init__(self) -> None:
        self._fewest: int | None = None

    def advances(self, usage: JobUsage) -> bool:
        unwritten, fewest = usage.unwritten_bytes, self._fewest
        is_fewer = unwritten is not None and fewest is not None and unwritten < fewest - _WORKING_BYTES
        self._fewest = unwritten if is_fewer or unwritten is None or fewest is None else fewest
        return is_fewer
