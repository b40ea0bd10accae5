"""Sends signals when a rank joins its group, and around the collectives that it calls from Python."""

from __future__ import annotations

from typing import Any

import torch

from . import signals, targets
from .nesting import Nesting
from .patch import Interceptor

_in_collective = Nesting()  # those for objects are made of several for tensors


def install() -> None:
    if torch.distributed.is_available():
        targets.INIT_PROCESS_GROUP.intercept(_join)
        for name, target in targets.COLLECTIVES.items():
            target.intercept(_collective(name))


def _join(proceed: Interceptor, *args: Any, **kwargs: Any) -> Any:
    result = proceed(*args, **kwargs)
    if torch.distributed.is_initialized():
        signals.group_joined.send()
    return result


def _collective(name: str) -> Interceptor:
    def call(proceed: Interceptor, *args: Any, **kwargs: Any) -> Any:
        with _in_collective as outermost:
            if not outermost:
                return proceed(*args, **kwargs)
            signals.collective_starting.send(name, args[0] if args else None)
            try:
                return proceed(*args, **kwargs)
            finally:
                signals.collective_done.send()

    return call
