"""How much RAM a process may use and has left: the machine's, or its cgroup's (v1 or v2)."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")
_FIGURE = re.compile(rb"^(\w+):? +(\d+)( kB)?$", re.MULTILINE)


def read_figures(path: Path) -> dict[str, int]:
    """The `name value` lines of a kernel file, with kB as bytes. Empty if it cannot be read."""
    return {name.decode(): int(value) << (10 if unit else 0) for name, value, unit in _FIGURE.findall(read_bytes(path))}


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _read_number(path: Path) -> int | None:
    text = read_bytes(path).strip()
    return int(text) if text.isdigit() else None


@dataclass(frozen=True)
class _Files:
    limits: tuple[str, ...]
    usage: str
    events: str
    reclaimable: tuple[str, ...]  # in memory.stat


_V1 = _Files(
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    "memory.oom_control",
    ("total_inactive_file", "total_active_file"),
)
_V2 = _Files(
    ("memory.max", "memory.high"),
    "memory.current",
    "memory.events",
    ("inactive_file", "active_file", "slab_reclaimable"),
)
_V1_KERNEL = "memory.kmem.usage_in_bytes"  # mostly cached names and inodes, of which v1 gives no finer account


class _Limit(NamedTuple):
    bytes: int
    throttles: bool
    group: Path


class JobMemory:
    def __init__(self, pid: int, proc: Path = _PROC) -> None:
        self._proc = proc
        self.membership = read_bytes(proc / str(pid) / "cgroup")
        self._files, groups = _find_groups(self.membership, read_bytes(proc / "self/mountinfo"))
        total = read_figures(proc / "meminfo")["MemTotal"]
        limits = [
            _Limit(_read_number(group / name) or total, name == "memory.high", group)
            for group in groups
            for name in self._files.limits
        ]
        for top in groups[-1:]:  # v1 also tells the least limit of the groups that a container cannot see
            limits.append(_Limit(read_figures(top / "memory.stat").get("hierarchical_memory_limit", total), False, top))
        self._limits = sorted({limit for limit in limits if limit.bytes < total})
        self.limit_bytes, self.throttles = self._limits[0][:2] if self._limits else (total, False)
        self._counter = next(
            (path for group in groups if "oom_kill" in read_figures(path := group / self._files.events)),
            proc / "vmstat",
        )

    @property
    def in_cgroup(self) -> bool:
        return bool(self._limits)

    def available_bytes(self) -> int:
        """The least that any group has left. One with a higher limit may be fuller, from its other members."""
        machine = read_figures(self._proc / "meminfo")
        left = [limit.bytes - self._used_bytes(limit.group) for limit in self._limits]
        return max(min([machine.get("MemAvailable", machine["MemFree"]), *left]), 0)

    def _used_bytes(self, group: Path) -> int:
        details = read_figures(group / "memory.stat")
        reclaimable = sum(details.get(name, 0) for name in self._files.reclaimable)
        return (_read_number(group / self._files.usage) or 0) - reclaimable - (_read_number(group / _V1_KERNEL) or 0)

    def oom_kills(self) -> int:
        return read_figures(self._counter).get("oom_kill", 0)


def available_ram() -> int:
    """The bytes that this process can still take, on any system."""
    if sys.platform == "linux":
        return JobMemory(os.getpid()).available_bytes()
    import psutil

    return psutil.virtual_memory().available


def _find_groups(membership: bytes, mounts: bytes) -> tuple[_Files, list[Path]]:
    """The folders of the process's memory cgroup and of those above it, innermost first."""
    entries = [line.split(":", 2) for line in membership.decode(errors="replace").splitlines()]
    paths = {name: entry[2] for entry in entries if len(entry) == 3 for name in entry[1].split(",")}
    files, path = (_V1, paths["memory"]) if "memory" in paths else (_V2, paths.get("", "/"))
    for line in mounts.decode(errors="replace").splitlines():
        place, _, kind = (part.split() for part in line.partition(" - "))
        is_v1 = kind[:1] == ["cgroup"] and "memory" in kind[-1].split(",")
        if len(place) > 4 and (is_v1 if files is _V1 else kind[:1] == ["cgroup2"]):
            root, top = Path(place[3]), Path(place[4])
            # A container may see only its own cgroup, mounted as the top.
            steps = Path(path).relative_to(root).parts if Path(path).is_relative_to(root) else ()
            steps = () if ".." in steps else steps
            return files, [top.joinpath(*steps[:depth]) for depth in range(len(steps), -1, -1)]
    return files, []
