"""Gives values to the tensors of the virtual GPU, whose kernels do nothing. See docs/internals/values.md."""

from __future__ import annotations

from typing import Any, Callable

from ... import overhead
from ...compat import dispatcher
from ...guard import guarded
from ...hooks import signals, targets
from ...settings import Settings
from . import dispatch, mappings, regions, shadow
from .copies import saving
from .dispatch import paused
from .replay import begin_iteration, resume
from .taint_events import not_computed
from .tainted_exits import follow, report_early_stop

__all__ = [
    "begin_iteration",
    "follow",
    "held_bytes",
    "install",
    "not_computed",
    "paused",
    "register_new_operators",
    "report_early_stop",
    "resume",
    "saving",
]


NEEDS = (dispatcher.FEATURE,)


def install(settings: Settings) -> None:
    """Prepare the layer. It starts with CUDA, so a process that never uses the GPU pays nothing."""
    dispatch.state.exact = settings.values == "all"

    def start_after(initialise: Callable[[], Any]) -> Any:
        result = initialise()
        _start(settings)
        return result

    targets.CUDA_INIT.intercept(start_after)
    if not dispatch.state.exact:
        regions.install()
    overhead.holders.append(_held_after_sweep)


def held_bytes() -> int:
    """The host memory that holds values now. A real run would not need it."""
    return shadow.budget.used + mappings.spare_bytes()


def _held_after_sweep() -> overhead.Held:
    """The shadows of freed tensors pile up between sweeps, which would pass for a leak of the job's."""
    shadow.table.sweep()
    return overhead.Held(shadow.budget.used - shadow.budget.mapped, shadow.budget.mapped + mappings.spare_bytes())


def register_new_operators() -> None:
    """Let the layer see the operators that a library has just defined."""
    if dispatch.state.started:
        from . import registry

        registry.register_new()


@guarded
def _start(settings: Settings) -> None:
    from . import policy, registry

    if not dispatch.state.started:
        policy.choose(settings.sizes)
        signals.backward_done.connect(policy.end_step)
        signals.batch_wanted.connect(lambda _: policy.end_step())
        registry.register_all()
        dispatch.start()
