"""Single threads of another process: what /proc says of them, and signals for them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import re
from pathlib import Path

_TGKILL = {"x86_64": 234, "aarch64": 131, "ppc64le": 250}  # C libraries before glibc 2.30 have no function for it


def stat_fields(path: Path) -> list[bytes]:
    """The fields of a `stat` file from the state on, or none if the thread has gone."""
    try:
        return path.read_bytes().rpartition(b") ")[2].split()
    except OSError:
        return []


def entries(pid: int, folder: str) -> list[Path]:
    """What a folder of the process's in /proc holds, or nothing if the process has gone."""
    try:
        return list(Path(f"/proc/{pid}/{folder}").iterdir())
    except OSError:
        return []


def main_thread(pid: int) -> tuple[bool, float]:
    """Whether the main thread runs or waits for a core, and the CPU seconds that it has used."""
    fields = stat_fields(Path(f"/proc/{pid}/task/{pid}/stat"))
    return fields[:1] == [b"R"], sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")


def has_running_thread(pid: int) -> bool:
    return any(stat_fields(task / "stat")[:1] == [b"R"] for task in entries(pid, "task"))


def signal_main_thread(pid: int, number: int) -> bool:
    """Signal the main thread and no other, if it would handle the signal now. Tell whether it was sent."""
    with contextlib.suppress(OSError, KeyError):
        status = Path(f"/proc/{pid}/task/{pid}/status").read_text(errors="replace")
        sets = {name: int(bits, 16) >> (number - 1) & 1 for name, bits in re.findall(r"\nSig(...):\t(\w+)", status)}
        if sets["Cgt"] and not sets["Blk"] and not sets["Pnd"]:
            return ctypes.CDLL(None).syscall(_TGKILL[platform.machine()], pid, pid, number) == 0
    return False
