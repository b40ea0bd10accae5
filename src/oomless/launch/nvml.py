"""Lists this machine's GPUs, and keeps calls of NVML off the thread that supervises: they block when a GPU hangs."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

import psutil
import pynvml

from ..probe.events.base import Event
from ..probe.events.job import DriverSilent
from .channel import Channel
from .supervise import Monitor

START_SECONDS = 10.0
_PATIENCE = 0.25  # seconds for which a poll waits for its answer
_LAST_PATIENCE = 2.0
_SILENT = 10.0
_MOST_WAITING = 10_000  # events

Result = TypeVar("Result")


class NvmlGpu(NamedTuple):
    uuid: str  # empty for a GPU that we may not use, as in a Slurm job that was given others
    handle: Any
    is_slice: bool = False


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """Call in a thread that may never return. Python would wait for an executor's at exit."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def list_gpus() -> list[NvmlGpu] | None:
    """The GPUs by NVML's index, and after them their MIG slices. None if the driver does not answer."""
    found = in_background(_list_gpus)
    return found.result() if wait([found], START_SECONDS).done else None


def _list_gpus() -> list[NvmlGpu]:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    gpus = [_open(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
    for parent in [gpu.handle for gpu in gpus if gpu.uuid]:
        with contextlib.suppress(pynvml.NVMLError):
            most = pynvml.nvmlDeviceGetMaxMigDeviceCount(parent) if pynvml.nvmlDeviceGetMigMode(parent)[0] else 0
            slices = (_open(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, parent, index) for index in range(most))
            gpus += [each._replace(is_slice=True) for each in slices if each.uuid]
    return gpus


def _open(handle_of: Callable[..., Any], *arguments: Any) -> NvmlGpu:
    try:
        handle = handle_of(*arguments)
        return NvmlGpu(pynvml.nvmlDeviceGetUUID(handle), handle)
    except pynvml.NVMLError:
        return NvmlGpu("", None)


class NvmlThread:
    """Polls a monitor in the background. While it is blocked, its events wait for it."""

    def __init__(self, monitor: Monitor, channel: Channel) -> None:
        self._monitor, self._channel = monitor, channel
        self._call: Future[Any] | None = None
        self._since = 0.0
        self._waiting: list[Event] = []
        self._has_told = False

    def poll(self, processes: list[psutil.Process], events: list[Event]) -> None:
        self._waiting = [*self._waiting, *events][:_MOST_WAITING]
        if self._call and not wait([self._call], 0 if processes else _LAST_PATIENCE).done:
            if (silent := time.monotonic() - self._since) > _SILENT and not self._has_told:
                self._has_told = True
                self._channel.emit(DriverSilent(round(silent)))
            return
        if self._call:
            self._call.result()  # so that a fault in it is reported
        events, self._waiting, self._since = self._waiting, [], time.monotonic()
        self._call = in_background(lambda: self._monitor.poll(processes, events))
        wait([self._call], _PATIENCE if processes else _LAST_PATIENCE)
