"""Drops the unused graph at evaluation call sites.

`no_grad` would send attention down another code path, with other rounding. Here the same operators run and the graph
is still built, but what it saves is thrown away. Backward then raises at the first tensor that it needs.
"""

from __future__ import annotations

import inspect
import re
import threading
from types import FrameType
from typing import Any, Callable

import torch
from torch import nn

from ..compat.modules import is_replica
from ..compat.variables import local_variables
from ..guard import guarded
from ..hooks import targets
from ..hooks.patch import Method
from .call_sites import CallSites
from .outcomes import applied, declined, failure
from .saving import is_taken, saving

FIX = "drop_graph"


class _Dropped:
    def __init__(self, site: str) -> None:
        self._site = site

    def get(self) -> Any:
        raise failure(FIX, self._site, "the script calls backward on what that line computes")


class GraphDropper:
    def __init__(self, sites: list[dict[str, Any]], run_pass: Callable[..., Any]) -> None:
        """`run_pass(original, module, ...)` makes an outermost call of a method that `nn.Module.__call__` misses."""
        self._sites = CallSites(sites)
        self._run_pass = run_pass
        self._methods = {name for site in sites for name in re.findall(r"\.(\w+)\(", site["source"])}
        self._followed: set[tuple[type, str]] = set()
        self._replicas_site: str | None = None
        self._switching = threading.local()
        targets.MODULE_TRAIN.intercept(self._train)

    def through_wrapper(self, call: Callable[[], Any]) -> Any:
        """Run a wrapper's call, and keep its site for other threads.

        DataParallel's replicas run in threads whose stacks do not show the site.
        """
        before, self._replicas_site = self._replicas_site, self._sites.current()[0]
        try:
            return call()
        finally:
            self._replicas_site = before

    @guarded
    def hooks_for(self, module: Any) -> saving | None:
        site, frames = self._sites.current()
        if site is None and is_replica(module):
            site = self._replicas_site
        if site is None or not torch.is_grad_enabled():
            return None
        # One line may serve training too, where a frozen layer in eval mode is no sign of evaluation.
        if self._model_of(module, frames).training:
            if any(parameter.requires_grad for parameter in module.parameters()):
                declined(FIX, site, "for calls in training mode, which keep their graph")
            return None
        if is_taken():
            declined(FIX, site, "the script has its own hooks on saved tensors there")
            return None
        applied(FIX, site)
        dropped = _Dropped(site)
        return saving(lambda tensor: dropped)

    def _model_of(self, module: Any, frames: list[FrameType]) -> Any:
        """The module whose method the line called, such as `forward`, if that then called this one."""
        for frame in reversed(frames):
            name = frame.f_code.co_name
            if name in self._methods and frame.f_code.co_varnames[:1] == ("self",):
                owner = local_variables(frame).get("self")
                if isinstance(owner, nn.Module) and not is_wrapper(owner):
                    self._follow(owner)
                    return owner
        return module

    def _train(self, original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Follow a model's methods.

        A model shows itself when it is switched to eval mode, before the first call of its method.
        """
        nested = getattr(self._switching, "active", False)
        self._switching.active = True
        try:
            result = original(module, *args, **kwargs)
        finally:
            self._switching.active = nested
        if not nested and not module.training:
            self._follow(module.module if is_wrapper(module) else module)
        return result

    @guarded
    def _follow(self, model: Any) -> None:
        kind = type(model)
        for name in self._methods:
            is_own = name == "forward" or not hasattr(nn.Module, name)
            is_method = inspect.isfunction(inspect.getattr_static(kind, name, None))
            if is_own and is_method and (kind, name) not in self._followed:
                self._followed.add((kind, name))
                Method(kind, name).intercept(self._run_pass)


def is_wrapper(module: Any) -> bool:
    return isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel))
