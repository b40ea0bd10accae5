"""Reports the optimizers that never stepped, whose state the rehearsal therefore never allocated."""

from __future__ import annotations

import os
import weakref
from typing import Any

from ..channel import emit
from ..events.loops import OptimizerIdle
from ..hooks import signals
from ..inspect import sites
from ..settings import Settings

_built: dict[str, tuple[OptimizerIdle, set[int]]] = {}  # the latest at each place, with its parameters
_places: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # of those that have yet to step
_stepped_places: set[str] = set()
_stepped_parameters: set[int] = set()


def install(settings: Settings) -> None:
    signals.optimizer_built.connect(_on_built)
    signals.step_done.connect(_on_step)
    signals.exiting.connect(_report)
    os.register_at_fork(after_in_child=_built.clear)


def _parameters_of(optimizer: Any) -> set[int]:
    return {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}


def _on_built(optimizer: Any) -> None:
    event = OptimizerIdle(type(optimizer).__name__, sites.user_site())
    place = _places[optimizer] = str(event.site)
    _built[place] = event, _parameters_of(optimizer)


def _on_step(optimizer: Any) -> None:
    if optimizer in _places:
        _stepped_places.add(_places.pop(optimizer))
        _stepped_parameters.update(_parameters_of(optimizer))


def _report() -> None:
    while _built:
        place, (event, parameters) = _built.popitem()
        if place not in _stepped_places and not parameters <= _stepped_parameters:
            emit(event)
