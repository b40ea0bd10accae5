"""An operator that ran on the GPU, kept so that the host can repeat it if the program asks for the result.

Most results only ever feed heavy operators, so most ops never run.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable

import torch

from ... import heartbeat
from ...compat.dispatcher import element_size
from ...observe import heartbeat_writer
from ..budget import done as work
from . import host, synthetic, taint_events
from .dispatch import HOST, on_host, state
from .operators import Operator
from .shadow import ELEMENT_LIMIT, ShadowStorage, ShadowView, blank, budget, lock


class OutputStorage:
    """A storage that an op writes."""

    __slots__ = ("base", "dtype", "shadow", "size")

    def __init__(self, shadow: ShadowStorage, size: int, base: ShadowStorage | None) -> None:
        self.shadow = weakref.ref(shadow)  # a strong one would make a cycle, and values would wait for the collector
        self.dtype, self.size = shadow.dtype, size
        self.base = base  # what it held before, where that shows through or is read


class OutputView(ShadowView):
    """A tensor that an op writes."""

    __slots__ = ("target", "whole")

    def __init__(self, tensor: Any, target: OutputStorage, whole: bool) -> None:
        super().__init__(tensor, None)
        self.target, self.whole = target, whole  # whole: it sets every byte, and reads none


class DeferredOp:
    __slots__ = (
        "amend",
        "args",
        "carried",
        "kwargs",
        "made_in",
        "operator",
        "recipe",
        "results",
        "seed",
        "shrunk",
        "sources",
        "targets",
    )

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.args: list[Any] = []  # with a Ref or a Place for each tensor
        self.kwargs: dict[str, Any] = {}
        self.results: list[OutputView | None] = []  # for the tensors that the operator returns
        self.sources: list[ShadowStorage] = []
        self.targets: list[OutputStorage] = []
        self.made_in = synthetic.TrainingProgress.steps
        self.carried = 0  # over how many training steps those that it waits for reach back
        self.seed: int | None = None
        self.shrunk = False  # too large to compute: one element stands for all
        self.recipe: Callable[[], Any] | None = None  # invents the first results, in the operator's stead
        self.amend: Callable[[list[Any]], None] | None = None  # changes the operator's results in place

    def invent(self, recipe: Callable[[], Any]) -> None:
        """Give a recipe to an op that is waiting, so that it no longer needs its operands."""
        for source in self.sources:
            source.readers -= 1
        self.recipe, self.args, self.kwargs, self.sources = recipe, [], {}, []

    def run(self) -> None:
        heartbeat_writer.count(heartbeat.BEATS)  # with --values all, one training step can take longer than a stall
        shadows = [target.shadow() for target in self.targets]
        try:
            if self.shrunk:
                self._run_shrunk(shadows)
            else:
                self._run_in_full(shadows)
        except Exception as error:  # no kernel for the host, or synthetic operands that it rejects
            taint_events.not_computed(self.operator.name, str(error))
            for shadow in filter(None, shadows):
                shadow.synthetic = True
        for source in self.sources:
            source.readers -= 1
        for shadow in filter(None, shadows):
            shadow.op, shadow.chain, shadow.backlog = None, 0, 0
            if shadow.data is None:
                shadow.pins = 0

    def _call(self, convert: Callable[[ShadowView], Any]) -> list[Any]:
        if self.recipe:
            return flatten(self.recipe())
        args = [_converted(value, convert) for value in self.args]
        kwargs = {name: _converted(value, convert) for name, value in self.kwargs.items()}
        results = flatten(host.compute(self.operator, args, kwargs, self.seed))
        if self.amend:
            self.amend(results)
        return results

    def _run_shrunk(self, shadows: list[ShadowStorage | None]) -> None:
        result = self._call(_first_element)[0]
        if shadows[0] is not None:
            shadows[0].fill = result.reshape(()).to(shadows[0].dtype, copy=True)
            if shadows[0].synthetic:
                synthetic.make_finite(shadows[0].fill, keep_infinite=False)

    def _run_in_full(self, shadows: list[ShadowStorage | None]) -> None:
        data: dict[OutputStorage, Any] = {}
        written = []

        def convert(view: ShadowView) -> Any:
            if not isinstance(view, OutputView):
                return _view(view)
            if view.target not in data:
                data[view.target] = blank(view.target.size) if view.whole else _writable(view.target)
            written.append(view.within(data[view.target]))
            return written[-1]

        work.computed += sum(target.size for target in self.targets)
        lost = any(source.synthetic and not source.missing for source in self.sources)  # perhaps to the budget
        for place, result in zip(self.results, self._call(convert)):
            if place is not None and place.numel and result is not None and result.numel():
                convert(place).copy_(result.reshape(place.shape) if result.numel() == place.numel else result)
        for target, shadow in zip(self.targets, shadows):
            if shadow is not None:
                shadow.synthetic = shadow.synthetic or lost
                shadow.store(data[target] if target in data else _writable(target))
        if not state.exact and any(shadow.synthetic for shadow in filter(None, shadows)):
            for values in written:
                synthetic.make_finite(values, keep_infinite=values.numel() > 1 and not self.operator.overflows)


def flatten(results: Any) -> list[Any]:
    if isinstance(results, (list, tuple)):
        return [leaf for result in results for leaf in flatten(result)]
    return [results]


def materialize(shadow: ShadowStorage, is_asked_for: bool = True) -> None:
    """Run the ops that the shadow waits for, oldest first."""
    with lock, on_host():
        waiting = [shadow]
        while waiting:
            op = waiting[-1].op
            sources = [source for source in op.sources if source.op] if op else []
            if sources:
                waiting += sources
                continue
            if op:
                if is_asked_for or not op.operator.written:
                    waiting[-1].note_needed()
                op.run()
            waiting.pop()


def values_of(view: ShadowView) -> Any:
    """The tensor's values on the host. Only read them, and only until the next operator runs."""
    if view.shadow is not None and view.shadow.op is not None:
        materialize(view.shadow)
    return _view(view)


def _converted(value: Any, convert: Callable[[ShadowView], Any]) -> Any:
    if isinstance(value, ShadowView):
        return convert(value)
    return [_converted(each, convert) for each in value] if isinstance(value, list) else value


def _view(view: ShadowView) -> Any:
    shadow = view.shadow
    if shadow is None:
        return synthetic.values_for(view)
    if shadow.data is not None:
        size = (view.offset + view.extent) * element_size(view.dtype)
        return view.within(shadow.data if size <= shadow.data.nbytes() else _grown(shadow.data, size, view.dtype))
    if shadow.fill is not None and (shadow.dtype == view.dtype or not shadow.fill):
        return shadow.fill.to(view.dtype).expand(view.shape)
    return synthetic.values_for(view)


def _first_element(view: ShadowView) -> Any:
    shadow = view.target.base if isinstance(view, OutputView) else view.shadow
    if shadow is not None and shadow.data is not None:
        element = view.within(shadow.data)[(0,) * len(view.shape)]
    else:
        element = shadow.fill if shadow is not None and shadow.fill is not None else synthetic.constant(view.dtype)
    return element.to(view.dtype, copy=True).view((1,) * len(view.shape))


def _writable(target: OutputStorage) -> Any:
    """What the storage held before the op, in memory that the op may change."""
    base = target.base
    if base is not None and base.data is not None and base.data.nbytes() >= target.size:
        if base.readers > 1:
            return blank(base.data.nbytes()).copy_(base.data)
        data, base.data = base.data, None  # nobody else can ask for it, and a loop of small writes stays linear
        budget.release(id(base))
        return data
    data = _grown(base and base.data, target.size, target.dtype)
    if base is not None and base.fill is not None:
        _elements(data, target.dtype).fill_(base.fill)
    return data


def _grown(data: Any, size: int, dtype: Any) -> Any:
    """`size` bytes that start with `data`, if there is any, and go on with synthetic values."""
    grown = blank(size)
    elements = _elements(grown, dtype)
    elements.copy_(synthetic.flat(dtype, len(elements)))
    if data is not None:
        _elements(grown, torch.uint8)[: data.nbytes()] = _elements(data, torch.uint8)
    return grown


def _elements(data: Any, dtype: Any) -> Any:
    return torch.empty(0, dtype=dtype, device=HOST).set_(data)


def too_large(count: int) -> bool:
    return count > ELEMENT_LIMIT and not state.exact
