"""Copies what the CUDA stub's ledger knows into the record."""

from __future__ import annotations

import psutil

from ..errors import UserError
from ..launch.channel import Channel
from ..probe.events.base import Event
from ..probe.events.job import CallRefused, CapacityRead, CardDenied, CardOverhead
from ..probe.events.process import TorchImported
from ..virtual.machine import VirtualMachine

_RUN_INSTEAD = "`oomless run` can still watch it on real hardware."


class NoCudaBuild(UserError):
    """The job's torch can use no GPU, virtual or real."""


class GpuMonitor:
    def __init__(self, machine: VirtualMachine, channel: Channel) -> None:
        self._machine, self._channel = machine, channel
        self._overheads: dict[int, tuple[int, int, int]] = {}
        self._refused: set[str] = set()
        self._denials = 0
        self._was_measured = False

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> None:
        for event in events:
            if isinstance(event, TorchImported):
                _check_torch(event)
        for usage in self._machine.usage():
            before = self._overheads.get(usage.index, (0, 0, 0))
            contexts = sum(process.context_bytes > 0 for process in usage.processes)
            now = (usage.peak_overhead_bytes, max(before[1], contexts), usage.peak_communicators)
            self._overheads[usage.index] = now
            if now != before:
                self._channel.emit(CardOverhead(usage.index, *now))
        if not self._was_measured and self._machine.was_measured():
            self._was_measured = True
            self._channel.emit(CapacityRead())
        for refusal in self._machine.refusals():
            if refusal.symbol not in self._refused:
                self._refused.add(refusal.symbol)
                self._channel.emit(CallRefused(refusal.symbol, refusal.reason))
        for denial in self._machine.denials()[self._denials :]:
            self._denials += 1
            self._channel.emit(
                CardDenied(denial.pid, denial.gpu, denial.what, denial.requested_bytes, denial.free_bytes, denial.time)
            )


def _check_torch(torch: TorchImported) -> None:
    install = "Install a CUDA 12 or 13 build of torch 2.1 or later in the job's environment; it needs no GPU."
    if torch.cuda is None:
        raise NoCudaBuild(f"The job's torch {torch.torch} is a CPU-only build, or not one for CUDA.", install)
    if not torch.torch.startswith("2.") or torch.cuda.partition(".")[0] not in ("12", "13"):
        raise UserError(
            f"The job's torch {torch.torch}, built for CUDA {torch.cuda}, is too old or too new for the virtual GPU.",
            f"{install} {_RUN_INSTEAD}",
        )
