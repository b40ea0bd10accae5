"""All that the probe knows about other libraries. Each file here declares one `INTEGRATION`, and is found by itself.

No library is imported for this. docs/internals/integrations.md shows how to add one.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Callable, Mapping

import torch

from ..events.host import LeakOwner
from ..fixes.table import FIXES
from ..guard import guarded, report_fault
from ..hooks import training
from ..hooks.patch import Interceptor, Target, target_at
from ..imports import when_imported
from ..observe import libraries as known
from ..settings import Settings
from ..sized_operators import SIZED_OPERATORS, SizedOperator

if TYPE_CHECKING:
    from ..rehearse.loops.driver import DriverFactory, StepPlanner


@dataclass(frozen=True)
class Integration:
    """What one library does that the probe could not see for itself. A function is named as "module:Class.method"."""

    # Functions that read and write checkpoints, with arguments like those of `torch.load` and `torch.save`.
    checkpoint_loaders: tuple[str, ...] = ()
    checkpoint_savers: tuple[str, ...] = ()
    # The `step` methods of objects that hold an `optimizer`, and step it several times for one update.
    optimizer_steps: tuple[str, ...] = ()
    # What an object holds by category, which traits it gives the job, and its options by role. Each is by
    # "package:Class", and is asked of the objects that a census of the GPU comes upon.
    memory: Mapping[str, Callable[[Any], Mapping[str, Any]]] = field(default_factory=dict)
    traits: Mapping[str, Callable[[Any], Mapping[str, Any]]] = field(default_factory=dict)
    options: Mapping[str, Callable[[Any], Mapping[str, tuple[str, Any]]]] = field(default_factory=dict)
    # Each names what the library's own globals hold on the host, if that is much.
    host_holders: tuple[Callable[[], LeakOwner | None], ...] = ()
    # Functions through which a plan sets the library's own options. Each interceptor is given those options first.
    switches: Mapping[str, Interceptor] = field(default_factory=dict)
    # The rest matters only in a rehearsal.
    driver: DriverFactory | None = None
    planned_steps: StepPlanner | None = None
    # Packages whose own branches on measured figures allocate nothing that their other steps do not.
    trainers: tuple[str, ...] = ()
    # Packages and functions that allocate nothing on a GPU, although they import torch.
    host_only: tuple[str, ...] = ()
    # Names of variables and attributes that change only late in a job. Declaring them saves steps, and nothing else.
    counters: tuple[str, ...] = ()
    # Costly functions that neither test nor move a counter, and so need not be followed.
    opaque: tuple[str, ...] = ()
    # Methods of callbacks that judge a metric, each with `stopped(result, callback, *arguments)`.
    early_stopping: Mapping[str, Callable[..., bool]] = field(default_factory=dict)
    sized_operators: Mapping[str, SizedOperator] = field(default_factory=dict)  # by the overload's full name
    operator_modules: tuple[str, ...] = ()  # importing these defines operators
    # The ends of the paths of files that start a process for each rank, with `subprocess.Popen`.
    rank_launchers: tuple[str, ...] = ()
    # Functions that a rehearsal does in its own way, such as those that fetch weights, each with an interceptor.
    stand_ins: Mapping[str, Interceptor] = field(default_factory=dict)
    # From a URL to a state dict in the shapes of the weights there, or to None if they are not the library's.
    weights_by_url: Callable[[str], Mapping[str, Any] | None] | None = None
    # The names of functions that ask for the GPU's size, and reach the same peak whatever it is.
    indifferent_to_capacity: tuple[str, ...] = ()
    # Functions that prepare a kernel which only a GPU can run, each with a name for such kernels.
    opaque_kernels: Mapping[str, str] = field(default_factory=dict)


def install(settings: Settings) -> None:
    for module in pkgutil.iter_modules(__path__):
        try:
            integration = importlib.import_module(f".{module.name}", __name__).INTEGRATION
            _observe(integration)
            _switch(integration, settings.plan or {})
            if settings.rehearsal:
                _rehearse(integration)
        except Exception:
            report_fault(f"integrations.{module.name}")


def _observe(integration: Integration) -> None:
    for path in integration.checkpoint_loaders:
        Target(path).intercept(training.load_checkpoint)
    for path in integration.checkpoint_savers:
        Target(path).intercept(training.save_checkpoint)
    for path in integration.optimizer_steps:
        target_at(path).intercept(training.step_through)
    known.memory.update(integration.memory)
    known.traits.update(integration.traits)
    known.options.update(integration.options)
    known.host_holders.extend(integration.host_holders)


def _switch(integration: Integration, plan: Mapping[str, Any]) -> None:
    wanted = {key: plan[key] for key, fix in FIXES.items() if fix.part is None and plan.get(key)}
    for path, interceptor in integration.switches.items() if wanted else ():
        target_at(path).intercept(functools.partial(interceptor, wanted))


def _rehearse(integration: Integration) -> None:
    from ..rehearse import weights
    from ..rehearse.counters import libraries
    from ..rehearse.loops import driver, tracer

    libraries.trainers.update(integration.trainers)
    libraries.host_only.update(integration.host_only)
    libraries.counters.update(integration.counters)
    for path in integration.opaque:
        tracer.leave_untraced(path)
    if integration.planned_steps is not None:
        driver.planners.append(guarded(integration.planned_steps))
    if integration.driver is not None:
        driver.factories.append(guarded(integration.driver))
    for path, interceptor in integration.stand_ins.items():
        target_at(path).intercept(interceptor)
    if integration.weights_by_url is not None:
        weights.by_url.append(integration.weights_by_url)
    if not torch.version.cuda:
        return
    from ..rehearse import capacity, values
    from ..rehearse.ranks import launchers

    capacity.indifferent.update(integration.indifferent_to_capacity)
    launchers.by_subprocess.extend(integration.rank_launchers)
    SIZED_OPERATORS.update(integration.sized_operators)
    for module in integration.operator_modules:
        when_imported(module, lambda _: values.register_new_operators())
    for path, stopped in integration.early_stopping.items():
        Target(path).intercept(_reporting_stop(guarded(stopped), values.report_early_stop))
    for path, name in integration.opaque_kernels.items():
        Target(path).intercept(_reporting_kernel(name, values.not_computed))


def _reporting_stop(stopped: Callable[..., bool], report: Callable[[Any], None]) -> Interceptor:
    def judge(proceed: Interceptor, callback: Any, *args: Any, **kwargs: Any) -> Any:
        result = proceed(callback, *args, **kwargs)
        if stopped(result, callback, *args):
            report(callback)
        return result

    return judge


def _reporting_kernel(name: str, report: Callable[[str, str], None]) -> Interceptor:
    def prepare(proceed: Interceptor, *args: Any, **kwargs: Any) -> Any:
        report(name, "they have no version for the CPU")
        return proceed(*args, **kwargs)

    return prepare
