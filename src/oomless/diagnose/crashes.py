"""Errors and exits that no measurement explains."""

from __future__ import annotations

import re
import signal

from ..probe.events.job import JobEnded
from ..probe.events.process import Crash
from ..probe.events.stall import COLLECTIVE_TIMEOUT, LOADER_TIMEOUT
from ..record.model import Record
from .facts import fact
from .incident import Incident, by_mode, set_location
from .model import Failure

SIGHUP, SIGKILL = 1, 9  # on Linux, where records are made; Windows has neither name
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, SIGHUP)
_TAIL_LINES = 12
_LAUNCHER_ERRORS = ("ChildFailedError", "ProcessRaisedException", "ProcessExitedException")
_NETWORK_ERRORS = ("DistNetworkError", "DistStoreError", "RendezvousConnectionError", "RendezvousClosedError")
_PEER_LOST = re.compile(r"Connection closed by peer|gloo/transport|ncclRemoteError|NCCL communicator was aborted")


@fact
def fatal_crashes(record: Record) -> list[Crash]:
    """The exceptions that ended a process.

    A job outlives the error of a side thread, and being interrupted is no error of its own.
    """
    return [
        crash
        for crash in record.of(Crash)
        if crash.thread is None
        and crash.type not in ("KeyboardInterrupt", "SignalException")
        and not record.is_aftermath(crash)
    ]


def lost_a_peer(crash: Crash) -> bool:
    """Whether the error only says that another process failed or never answered."""
    by_message = _PEER_LOST.search(crash.message) or COLLECTIVE_TIMEOUT.search(crash.message)
    return crash.type in (*_LAUNCHER_ERRORS, *_NETWORK_ERRORS) or bool(by_message) or LOADER_TIMEOUT in crash.message


@fact
def was_interrupted(record: Record) -> bool:
    statuses = {ended.status for ended in record.of(JobEnded) if not record.is_aftermath(ended)}
    by_signal = any(status in (-number, 128 + number) for status in statuses for number in _INTERRUPTS)
    return by_signal or any(crash.type in ("KeyboardInterrupt", "SignalException") for crash in record.of(Crash))


def crash_incidents(record: Record) -> list[Incident]:
    verb = by_mode(record, "Fails", "Failed")
    for crash in sorted(fatal_crashes(record), key=lost_a_peer)[:1]:  # machines' clocks may differ
        failure = Failure("not_memory", crash.phase, message=f"{crash.type}: {crash.message}", step=crash.step)
        headline = f"{verb} with {crash.type}, which is not about memory"
        return [Incident(crash.time, set_location(failure, crash.stack), headline, crash.process)]
    for ended in record.of(JobEnded):
        if ended.status and not record.is_aftermath(ended) and not was_interrupted(record):
            tail = "\n".join(ended.output_tail.strip().splitlines()[-_TAIL_LINES:])
            headline = f"{verb} with {describe_status(ended.status)}, and nothing points to memory"
            return [Incident(ended.time, Failure("not_memory", message=tail or None, node=ended.node), headline)]
    return []


def describe_status(status: int) -> str:
    if -status in signal.valid_signals() and status < 0:
        return f"signal {-status} ({signal.strsignal(-status)})"
    return f"exit status {status}"
