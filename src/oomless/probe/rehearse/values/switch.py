"""Decides, thread by thread, whether operators pass through the layer.

The layer's kernels sit at a dispatch key that CUDA builds do not use, and a thread reaches them by including that key.
A TorchDispatchMode would be simpler, but under one PyTorch avoids in-place work and so allocates differently.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from dataclasses import dataclass
from typing import Any, Callable, Iterator

import torch

from ...imports import when_imported
from ...patch import around

_C = torch._C
HOST = torch.device("cpu")  # named each time, as the script may have made the card the default
# Below the Python key, so that tensor subclasses and modes have been unwrapped, and just above the CPU's and CUDA's.
KEY_NAME = "Vulkan"
KEY = _C._parse_dispatch_key(KEY_NAME)


def _keys(*names: str) -> Any:
    keys = (_C.DispatchKeySet(_C._parse_dispatch_key(name)) for name in names)
    return functools.reduce(lambda first, second: first | second, keys)


_BELOW = _keys(KEY_NAME, "AutogradFunctionality", "AutogradOther", "ADInplaceOrView")
_UNWATCHED = _BELOW | _keys("Python", "PythonTLSSnapshot", "AutocastCPU", "AutocastCUDA")
_exclude = getattr(_C, "_ExcludeDispatchKeyGuard", None) or _C.ExcludeDispatchKeyGuard


@dataclass
class State:
    exact: bool = False  # --values all
    started: bool = False
    replaying: bool = False
    card_operations: int = 0


class _Thread(threading.local):
    pauses = 0


state = State()
_thread = _Thread()


def beneath() -> Any:
    """A context in which operators go straight to their kernels."""
    return _exclude(_BELOW)


@contextlib.contextmanager
def within_reach() -> Iterator[None]:
    """Inside `beneath`: the layer sees operators again."""
    _C._dispatch_tls_set_dispatch_key_excluded(KEY, False)
    try:
        yield
    finally:
        _C._dispatch_tls_set_dispatch_key_excluded(KEY, True)


def on_host() -> Any:
    """A context for the layer's own arithmetic, which neither the job's modes nor its autocast may see."""
    return _exclude(_UNWATCHED)


def inside_kernel() -> bool:
    return bool(_C._dispatch_tls_is_dispatch_key_excluded(KEY))


def refresh() -> bool:
    """Bring this thread's key up to date, and tell whether it is on."""
    wanted = state.started and not state.replaying and not _thread.pauses
    _C._dispatch_tls_set_dispatch_key_included(KEY, wanted)
    return wanted


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Turn the layer off in this thread. What is computed on the card meanwhile counts as invented."""
    _thread.pauses += 1
    refresh()
    try:
        yield
    finally:
        _thread.pauses -= 1
        refresh()


def is_paused() -> bool:
    return _thread.pauses > 0


def compiles() -> bool:
    """torch.compile guards on the thread's keys, so it would compile everything again if they changed."""
    return bool(getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0))


def as_kernel(function: Callable[..., Any], subject: Any) -> Callable[..., Any]:
    """A kernel that calls `function(subject, args, kwargs)` out of sight of torch.compile and `__torch_function__`."""
    set_eval_frame, no_torch_function = _C._dynamo.eval_frame.set_eval_frame, _C.DisableTorchFunction

    def kernel(*args: Any, **kwargs: Any) -> Any:
        compiler = set_eval_frame(None)
        try:
            with no_torch_function():
                return function(subject, args, kwargs)
        finally:
            set_eval_frame(compiler)

    return kernel


def start() -> None:
    state.started = True
    refresh()
    when_imported("torch._dynamo.eval_frame", lambda module: module.skip_code(as_kernel(print, None).__code__))
    around(threading.Thread, "_bootstrap_inner", _refresh_before)
    around(torch.inference_mode, "__exit__", _refresh_after)  # it puts back the keys that it found on entry
    if not state.exact:
        around(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", _load_batch)
    os.register_at_fork(after_in_child=_stop)


def _stop() -> None:
    """A forked child cannot use the card."""
    state.started = False
    refresh()


def _refresh_before(function: Callable[..., Any], *args: Any) -> Any:
    refresh()
    return function(*args)


def _refresh_after(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    finally:
        refresh()


def _load_batch(load: Callable[[Any], Any], iterator: Any) -> Any:
    """Once a loader has made a batch without the card, its work skips the layer, until it copies to the card."""
    if compiles():
        return load(iterator)
    if getattr(iterator, "_oomless_on_host", False):
        _C._dispatch_tls_set_dispatch_key_included(KEY, False)
        return _refresh_after(load, iterator)
    before, watched = state.card_operations, refresh()
    batch = load(iterator)
    iterator._oomless_on_host = watched and state.card_operations == before
    return batch
