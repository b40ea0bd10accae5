"""The job's own errors that are about the host or a worker, recognised as they would be in a log."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ...probe.events.base import Frame
from ...probe.events.host import HandOverFailed
from ...probe.events.job import JobEnded
from ...probe.events.process import Crash
from ...probe.events.ranks import ChildEnded
from ...record.logs.figures import read_figures
from ...record.logs.matches import squash
from ...record.logs.patterns import PATTERNS, ErrorPattern
from ...record.model import Record
from ..crashes import fatal_crashes
from ..facts import fact
from ..model import HOST_KINDS

_KINDS = (*HOST_KINDS, "worker_crash")
_PATTERNS = [pattern for pattern in PATTERNS if pattern.kind in _KINDS]
_SIGBUS = 7  # on Linux, where records are made
_LOST_CONTACT = ("ConnectionResetError", "ConnectionRefusedError", "EOFError", "FileNotFoundError")


@dataclass
class HostError:
    time: float
    process: tuple[str, int]
    text: str
    pattern: ErrorPattern
    stack: list[Frame] = field(default_factory=list)
    phase: str | None = None
    step: int | None = None

    @property
    def is_bus_error(self) -> bool:
        return "bus" in self.text.lower()

    @property
    def is_kill(self) -> bool:
        """Whether it only says that a process got SIGKILL."""
        return self.pattern.name in ("killed", "worker_killed")

    @property
    def requested_bytes(self) -> int | None:
        return read_figures(squash(self.text))[0].requested if self.pattern.name == "host_allocator" else None


@fact
def host_errors(record: Record) -> list[HostError]:
    """List them in order of time. A thread's error counts only if the job then failed."""
    fatal = fatal_crashes(record)
    endings = [ended for ended in record.of(JobEnded) if ended.status and not record.is_aftermath(ended)]
    crashes = [each for each in record.of(Crash) if (fatal or endings) and not record.is_aftermath(each)]
    found = []
    for crash in crashes:
        text = f"{crash.type}: {crash.message}"
        pattern = _recognise(text, crash.stack)
        if pattern:
            error = HostError(crash.time, crash.process, text, pattern, crash.stack, crash.phase, crash.step)
            if pattern.name == "worker_exit" and _lost_child_to_bus_error(record, crash):
                error.pattern = _named("shm")
                error.text += "\nDataLoader worker is killed by signal: Bus error."  # what torch had no time to say
            found.append(error)
    for failed in lost_batches(record):
        if pattern := _recognise(text := f"{failed.type}: {failed.message}", []):
            found.append(HostError(failed.time, failed.process, text, pattern))
    for ended in [] if fatal else endings:  # native code aborts without an exception
        text = "\n".join(ended.output_tail.strip().splitlines()[-3:])
        if (pattern := _recognise(text, [])) and pattern.weight == "proof":
            found.append(HostError(ended.time, ended.process, text, pattern))
    return sorted(found, key=lambda error: error.time)


def _lost_child_to_bus_error(record: Record, crash: Crash) -> bool:
    """Whether a child got SIGBUS. PyTorch says so only if its handler runs before the wait for a batch ends."""
    return any(each.process == crash.process and each.status == -_SIGBUS for each in record.of(ChildEnded))


def lost_batches(record: Record) -> list[HandOverFailed]:
    """The batches that workers could not send, unless the job ended well without them."""
    ended_well = {ended.node for ended in record.of(JobEnded) if not ended.status}
    return [each for each in record.of(HandOverFailed) if each.node not in ended_well and not record.is_aftermath(each)]


def _named(name: str) -> ErrorPattern:
    return next(pattern for pattern in _PATTERNS if pattern.name == name)


def _recognise(text: str, stack: list[Frame]) -> ErrorPattern | None:
    # A batch's tensors are fetched from the worker that made them, which may have died since.
    if text.startswith(_LOST_CONTACT) and any(frame.function == "rebuild_storage_fd" for frame in stack):
        return _named("worker_exit")
    squashed = squash(text)
    context = " ".join([*(f"{frame.file} {frame.function} {frame.source}" for frame in stack[:12]), text]).lower()
    for pattern in _PATTERNS:
        if pattern.whole_line:
            matches = any(re.search(pattern.regex, line) for line in text.splitlines())
        else:
            matches = re.search(pattern.regex.replace(" ", ""), squashed) is not None
        if matches and re.search(pattern.under, context):
            return pattern
    return None
