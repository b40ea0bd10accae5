"""How much RAM a process may use and has left: the machine's, or its cgroup's (v1 or v2)."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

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
    limit: str
    usage: str
    events: str
    cache: tuple[str, str]  # in memory.stat


_V1 = _Files(
    "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control", ("total_inactive_file", "total_active_file")
)
_V2 = _Files("memory.max", "memory.current", "memory.events", ("inactive_file", "active_file"))


class JobMemory:
    def __init__(self, pid: int, proc: Path = _PROC) -> None:
        self._proc = proc
        self.membership = read_bytes(proc / str(pid) / "cgroup")
        self._files, groups = _find_groups(self.membership, read_bytes(proc / "self/mountinfo"))
        self.limit_bytes = read_figures(proc / "meminfo")["MemTotal"]
        self._limiting: Path | None = None
        for group in groups:
            limit = _read_number(group / self._files.limit)
            if limit and limit < self.limit_bytes:
                self.limit_bytes, self._limiting = limit, group
        self._counter = next(
            (path for group in groups if "oom_kill" in read_figures(path := group / self._files.events)),
            proc / "vmstat",
        )

    @property
    def in_cgroup(self) -> bool:
        return self._limiting is not None

    def available_bytes(self) -> int:
        machine = read_figures(self._proc / "meminfo")
        available = machine.get("MemAvailable", machine["MemFree"])
        if self._limiting is None:
            return available
        details = read_figures(self._limiting / "memory.stat")
        cache = sum(details.get(name, 0) for name in self._files.cache)
        used = (_read_number(self._limiting / self._files.usage) or 0) - cache
        return max(min(available, self.limit_bytes - used), 0)

    def oom_kills(self) -> int:
        return read_figures(self._counter).get("oom_kill", 0)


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
