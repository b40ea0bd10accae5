"""Decides, thread by thread, whether operators pass through the layer."""

from __future__ import annotations

import contextlib
import os
import threading
from dataclasses import dataclass
from typing import Any, Callable, Hashable, Iterator

import torch

from ...compat import dispatcher
from ...hooks import targets

HOST = torch.device("cpu")  # named each time, as the script may have made the GPU the default


_BELOW = dispatcher.key_set(dispatcher.KEY, "AutogradFunctionality", "AutogradOther", "ADInplaceOrView")
_UNWATCHED = _BELOW | dispatcher.key_set("Python", "PythonTLSSnapshot", "AutocastCPU", "AutocastCUDA")


class CodeRegion:
    """The calls of one module or optimizer, or the backward passes. See `regions.py`."""

    def __init__(self) -> None:
        self.is_needed = False  # it makes values that are read
        self.is_sealed = False
        self.calls, self.step = 0, 0  # that the layer has seen, and the step of the last
        self.reads: set[Hashable] = set()  # the places
        self.made: list[tuple[int, Any, bool]] = []  # telling shadows: the address, a weak reference, whether in place


@dataclass
class ValuesState:
    exact: bool = False  # --values all
    started: bool = False
    replaying: bool = False
    gpu_operations: int = 0
    backward: CodeRegion | None = None  # while a backward pass runs, which has threads of its own
    # While operators are timed, all pass through the layer, and this runs them. See `timing/meter.py`.
    meter: Callable[[Any, Callable[..., Any], Any, dict[str, Any]], Any] | None = None


class _ThreadState(threading.local):
    pauses = 0
    regions: tuple[CodeRegion, ...] = ()  # that are running, outermost first
    is_sealed = False  # by the last of those


state = ValuesState()
this_thread = _ThreadState()


def interception_off() -> Any:
    """A context in which operators go straight to their kernels."""
    return dispatcher.excluding(_BELOW)


@contextlib.contextmanager
def interception_on() -> Iterator[None]:
    """A context, inside `interception_off`, in which the layer sees operators again."""
    dispatcher.set_excluded(False)
    try:
        yield
    finally:
        dispatcher.set_excluded(True)


def on_host() -> Any:
    """A context for the layer's own arithmetic, which neither the job's modes nor its autocast may see."""
    return dispatcher.excluding(_UNWATCHED)


def inside_kernel() -> bool:
    return dispatcher.is_excluded()


def refresh() -> bool:
    """Bring this thread's key up to date, and tell whether values are wanted."""
    if not state.started:
        return False
    wanted = is_wanted()
    dispatcher.set_included(wanted or (state.meter is not None and not this_thread.pauses))
    return wanted


def is_wanted() -> bool:
    is_sealed = this_thread.is_sealed or (state.backward is not None and state.backward.is_sealed)
    return state.started and not (state.replaying or this_thread.pauses or is_sealed)


def launch(operator: Any, call: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Have the GPU's own kernel run, by `call(*args, **kwargs)`."""
    meter = state.meter
    return call(*args, **kwargs) if meter is None or this_thread.pauses else meter(operator, call, args, kwargs)


def running_regions() -> tuple[CodeRegion, ...]:
    return this_thread.regions if state.backward is None else (*this_thread.regions, state.backward)


def note_read(site: Hashable) -> None:
    """A sealed region that reads at a new place may have made what it reads, so the layer comes back for good."""
    for region in running_regions():
        if region.is_sealed and site not in region.reads:
            region.is_needed, region.is_sealed, this_thread.is_sealed = True, False, False
            refresh()
        region.reads.add(site)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Turn the layer off in this thread. What is computed on the GPU meanwhile counts as synthetic."""
    this_thread.pauses += 1
    refresh()
    try:
        yield
    finally:
        this_thread.pauses -= 1
        refresh()


def is_paused() -> bool:
    return this_thread.pauses > 0


def start() -> None:
    state.started = True
    refresh()
    dispatcher.hide_kernels_from_compiler()
    targets.THREAD_START.intercept(_refresh_before)
    targets.INFERENCE_MODE_EXIT.intercept(_refresh_after)  # it puts back the keys that it found on entry
    if not state.exact:
        targets.NEXT_BATCH.intercept(_load_batch)
    os.register_at_fork(after_in_child=_stop)


def _stop() -> None:
    """Turn the layer off in a forked child, which cannot use the GPU."""
    state.started = False
    dispatcher.set_included(False)


def _refresh_before(function: Callable[..., Any], *args: Any) -> Any:
    refresh()
    return function(*args)


def _refresh_after(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    finally:
        refresh()


def _load_batch(load: Callable[[Any], Any], iterator: Any) -> Any:
    """Once a loader has made a batch without the GPU, its work skips the layer, until it copies to the GPU."""
    if dispatcher.has_compiled():  # torch.compile guards on the thread's keys, and would compile everything again
        return load(iterator)
    if getattr(iterator, "_oomless_on_host", False):
        dispatcher.set_included(False)
        return _refresh_after(load, iterator)
    before, watched = state.gpu_operations, refresh()
    batch = load(iterator)
    vars(iterator)["_oomless_on_host"] = watched and state.gpu_operations == before
    return batch
