"""Keeps the counters of this process's heartbeat. Each update is a store to memory, so even a sample can afford one."""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import Any

import torch
from torch.utils.data import get_worker_info

from .. import heartbeat
from ..heartbeat import BEATS, DOING, SAMPLE
from ..hooks import signals
from . import Options

_MAP_FIXED = 0x10

# The heartbeat is mapped over this page. Mapping it with Python's own mmap would take a second descriptor.
_page = mmap.mmap(-1, heartbeat.COUNTER_BYTES, flags=mmap.MAP_PRIVATE)
counters = memoryview(_page).cast("q")


def install(options: Options) -> None:
    _map_heartbeat()
    os.register_at_fork(after_in_child=_map_heartbeat)
    signals.batch_fetched.connect(lambda *_: count(heartbeat.BATCHES))
    signals.backward_done.connect(lambda: count(heartbeat.BACKWARDS))
    signals.step_done.connect(lambda _: count(BEATS))
    signals.workers_starting.connect(lambda _: _set_activity(heartbeat.STARTING_WORKERS))
    signals.workers_started.connect(lambda _: _set_activity(heartbeat.NOTHING))
    signals.waiting_for_workers.connect(lambda waits: _set_activity(heartbeat.WAITING_FOR_BATCH if waits else 0))
    signals.batch_loading.connect(_on_batch_loading)
    signals.sample_loading.connect(_on_sample)
    signals.batch_loaded.connect(_on_batch_loaded)


def count(counter: int) -> None:
    counters[counter] += 1
    counters[BEATS] += 1


def _map_heartbeat() -> None:
    """Map the heartbeat's page.

    After a fork the page is still the parent's, so it is replaced even where there is no heartbeat.
    """
    source = (
        (mmap.MAP_SHARED, heartbeat.descriptor) if heartbeat.is_open() else (mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    )
    ctypes.CDLL(None).mmap(
        ctypes.byref(ctypes.c_char.from_buffer(_page)),
        ctypes.c_size_t(heartbeat.COUNTER_BYTES),
        mmap.PROT_READ | mmap.PROT_WRITE,
        source[0] | _MAP_FIXED,
        source[1],
        ctypes.c_long(0),
    )


def _set_activity(activity: int) -> None:
    counters[DOING] = activity


def _on_batch_loading(_dataset: Any, first_index: Any) -> None:
    worker = get_worker_info()
    counters[heartbeat.WORKER] = worker.id + 1 if worker else 0
    counters[heartbeat.BATCH_START] = _stored(first_index)
    counters[DOING] = heartbeat.LOADING


def _on_sample(index: Any) -> None:
    counters[BEATS] += 1
    counters[SAMPLE] = index + 1 if type(index) is int and 0 <= index < 1 << 62 else _stored(index)


def _on_batch_loaded(_error: type | None) -> None:
    counters[BEATS] += 1
    counters[DOING] = counters[SAMPLE] = counters[heartbeat.BATCH_START] = 0


def _stored(index: Any) -> int:
    if isinstance(index, torch.Tensor) and index.is_cuda:
        return 0  # reading it would wait for the GPU
    try:
        return index.__index__() + 1 if 0 <= index.__index__() < 1 << 62 else 0
    except (AttributeError, TypeError):
        return 0
