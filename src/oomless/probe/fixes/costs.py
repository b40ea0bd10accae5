"""Counts what recomputing and offloading cost this process."""

from __future__ import annotations

import atexit
import dataclasses
import threading
import time

from ..channel import emit
from ..events.fixes import FixCost
from ..hooks import signals

_SECONDS_BETWEEN_EVENTS = 30.0


class Costs:
    def __init__(self, host_is_real: bool) -> None:
        self.totals = FixCost(host_is_real=host_is_real)
        self._lock = threading.RLock()  # host copies are freed from any thread, and by the collector
        self._host_bytes = self._pass_bytes = self._told_peak = 0
        self._told_at = 0.0
        signals.backward_starting.connect(self._before_backward)
        signals.backward_done.connect(self._after_backward)
        atexit.register(self.tell)

    def offloaded(self, size: int) -> None:
        with self._lock:
            self._host_bytes += size
            self._pass_bytes += size
            self.totals.moved_bytes += size
            self.totals.most_moved_bytes = max(self.totals.most_moved_bytes, self._pass_bytes)
            self.totals.peak_host_bytes = max(self.totals.peak_host_bytes, self._host_bytes)

    def fetched(self, size: int) -> None:
        with self._lock:
            self.totals.moved_bytes += size

    def freed(self, size: int) -> None:
        with self._lock:
            self._host_bytes -= size

    def tell(self) -> None:
        if self.totals.module_calls:
            self._told_peak, self._told_at = self.totals.peak_host_bytes, time.monotonic()
            emit(dataclasses.replace(self.totals))

    def tell_new_peak(self) -> None:
        if self.totals.peak_host_bytes > self._told_peak:
            self.tell()

    def _before_backward(self) -> None:
        self.totals.passes += 1
        self.totals.offloading_passes += self._pass_bytes > 0
        self._pass_bytes = 0

    def _after_backward(self) -> None:
        is_power_of_two = self.totals.passes & (self.totals.passes - 1) == 0
        if is_power_of_two or time.monotonic() - self._told_at > _SECONDS_BETWEEN_EVENTS:
            self.tell()
