"""Takes one sample of the job's processes from /proc."""

from __future__ import annotations

import contextlib
import os
import resource
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from ...host_memory import read_bytes, read_figures
from ...probe.events.host import HostSample, ProcessSample

_SHM = "/dev/shm"
_OUR_HELPERS = "oomless-"  # the start of their process names
_MOST_PROCESSES = 160
_MOST_FILES = 2000  # that are looked at in one process


def shm_free_bytes() -> int | None:
    try:
        usage = shutil.disk_usage(_SHM)
    except OSError:
        return None
    return usage.free if usage.total else None


@dataclass
class _ProcessReading:
    process: ProcessSample
    file_bytes: int
    mapped_shm_bytes: int
    descriptors: list[str]
    descriptor_limit: int | None


class Sampler:
    def __init__(self, not_the_jobs: Callable[[int], int], private_shm_bytes: Callable[[], int | None]) -> None:
        """`not_the_jobs` tells how much of a process's PSS only a rehearsal needs, such as a virtual GPU's pages."""
        self._not_the_jobs, self._private_shm_bytes = not_the_jobs, private_shm_bytes
        self.disturbed = False  # a process ended during the last sample, so others' shares rose under it

    def sample(self, processes: list[psutil.Process], available_bytes: int) -> HostSample | None:
        readings = [reading for process in processes if (reading := self._read(process))]
        self.disturbed = not all(_has_memory(reading.process.pid) for reading in readings)
        if not readings:
            return None
        mapped = sum(reading.mapped_shm_bytes for reading in readings)
        free, shm = shm_free_bytes(), self._private_shm_bytes()
        if shm is None:
            shm = _open_shm_bytes(readings)
        elif free is not None:
            free = max(free - shm, 0)
        tightest = max(readings, key=lambda each: len(each.descriptors) / (each.descriptor_limit or 1 << 30))
        largest = sorted((reading.process for reading in readings), key=lambda process: -process.pss_bytes)
        return HostSample(
            pss_bytes=sum(process.pss_bytes for process in largest),
            file_bytes=sum(reading.file_bytes for reading in readings),
            shm_bytes=shm,
            unmapped_shm_bytes=max(shm - mapped, 0),
            shm_free_bytes=free,
            available_bytes=available_bytes,
            descriptors=len(tightest.descriptors),
            descriptor_limit=tightest.descriptor_limit,
            descriptors_pid=tightest.process.pid,
            processes=largest[:_MOST_PROCESSES],
        )

    def _read(self, process: psutil.Process) -> _ProcessReading | None:
        pid, folder = process.pid, Path(f"/proc/{process.pid}")
        name = read_bytes(folder / "comm").decode(errors="replace").strip()
        try:
            parent = process.ppid()
            # Between vfork and exec, a child shows its parent's memory as its own.
            if name.startswith(_OUR_HELPERS) or _sizes(pid) == _sizes(parent):
                return None
            figures = read_figures(folder / "smaps_rollup") or _figures_of_old_kernel(process)
            descriptors = os.listdir(folder / "fd")
            limit = process.rlimit(resource.RLIMIT_NOFILE)[0]
        except (OSError, psutil.Error):
            return None
        ours = self._not_the_jobs(pid)
        private = figures.get("Private_Dirty", 0)
        sample = ProcessSample(pid, parent, name, max(figures["Pss"] - ours, 0), max(private - ours, 0))
        files, shared = figures.get("Pss_File", 0), figures.get("Pss_Shmem", 0)
        return _ProcessReading(sample, files, shared, descriptors, limit if limit > 0 else None)


def _figures_of_old_kernel(process: psutil.Process) -> dict[str, int]:
    memory = process.memory_full_info()
    return {"Pss": memory.pss, "Private_Dirty": memory.uss}


def _sizes(pid: int) -> bytes:
    return read_bytes(Path(f"/proc/{pid}/statm"))


def _has_memory(pid: int) -> bool:
    return _sizes(pid)[:1] not in (b"", b"0")


def _open_shm_bytes(readings: list[_ProcessReading]) -> int:
    """The files in /dev/shm that the job holds open. Others on the machine may use it too."""
    try:
        device = os.stat(_SHM).st_dev
    except OSError:
        return 0
    files: dict[int, float] = {}
    for reading in readings:
        stride = len(reading.descriptors) // _MOST_FILES + 1
        for descriptor in reading.descriptors[::stride]:
            with contextlib.suppress(OSError):
                link = f"/proc/{reading.process.pid}/fd/{descriptor}"
                # Following any other link could wait for a dead file server.
                if os.readlink(link).startswith(_SHM) and (status := os.stat(link)).st_dev == device:
                    files[status.st_ino] = status.st_blocks * 512 * stride
    return int(sum(files.values()))
