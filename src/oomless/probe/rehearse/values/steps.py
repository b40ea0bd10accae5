"""An operator that ran on the card, kept so that the host can repeat it if the program asks for the result.

Most results only ever feed heavy operators, so most steps never run.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable

import torch

from ... import pulse
from ...watch import beats
from . import evidence, host, invent
from .cells import ELEMENT_LIMIT, Cell, Ref, blank, budget, lock
from .operators import Operator
from .switch import HOST, on_host, state


class Target:
    """A storage that a step writes."""

    __slots__ = ("base", "cell", "dtype", "size")

    def __init__(self, cell: Cell, size: int, base: Cell | None) -> None:
        self.cell = weakref.ref(cell)  # a strong one would make a cycle, and values would wait for the collector
        self.dtype, self.size = cell.dtype, size
        self.base = base  # what it held before, where that shows through or is read


class Place(Ref):
    """A tensor that a step writes."""

    __slots__ = ("target", "whole")

    def __init__(self, tensor: Any, target: Target, whole: bool) -> None:
        super().__init__(tensor, None)
        self.target, self.whole = target, whole  # whole: it sets every byte, and reads none


class Step:
    __slots__ = (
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
        self.results: list[Place | None] = []  # for the tensors that the operator returns
        self.sources: list[Cell] = []
        self.targets: list[Target] = []
        self.made_in = invent.Progress.steps
        self.carried = 0  # over how many training steps those that it waits for reach back
        self.seed: int | None = None
        self.shrunk = False  # too large to compute: one element stands for all
        self.recipe: Callable[[], Any] | None = None  # invents the first result, in the operator's stead

    def run(self) -> None:
        beats.count(pulse.BEATS)  # with --values all, one training step can take longer than a stall
        cells = [target.cell() for target in self.targets]
        try:
            if self.shrunk:
                self._run_shrunk(cells)
            else:
                self._run_in_full(cells)
        except Exception as error:  # no kernel for the host, or invented operands that it rejects
            evidence.not_computed(self.operator.name, str(error))
            for cell in filter(None, cells):
                cell.invented = True
        for source in self.sources:
            source.readers -= 1
        for cell in filter(None, cells):
            cell.step, cell.chain = None, 0
            if cell.data is None:
                cell.pins = 0

    def _call(self, convert: Callable[[Ref], Any]) -> list[Any]:
        if self.recipe:
            return [self.recipe()]
        args = [_converted(value, convert) for value in self.args]
        kwargs = {name: _converted(value, convert) for name, value in self.kwargs.items()}
        return flatten(host.compute(self.operator, args, kwargs, self.seed))

    def _run_shrunk(self, cells: list[Cell | None]) -> None:
        result = self._call(_first_element)[0]
        if cells[0] is not None:
            cells[0].fill = result.reshape(()).to(cells[0].dtype, copy=True)
            if cells[0].invented:
                invent.make_finite(cells[0].fill, keep_infinite=False)

    def _run_in_full(self, cells: list[Cell | None]) -> None:
        data: dict[Target, Any] = {}
        written = []

        def convert(ref: Ref) -> Any:
            if not isinstance(ref, Place):
                return _view(ref)
            if ref.target not in data:
                data[ref.target] = blank(ref.target.size) if ref.whole else _writable(ref.target)
            written.append(ref.within(data[ref.target]))
            return written[-1]

        lost = any(source.invented and not source.missing for source in self.sources)  # perhaps to the budget
        for place, result in zip(self.results, self._call(convert)):
            if place is not None and place.numel and result is not None and result.numel():
                convert(place).copy_(result.reshape(place.shape) if result.numel() == place.numel else result)
        for target, cell in zip(self.targets, cells):
            if cell is not None:
                cell.invented = cell.invented or lost
                cell.store(data[target] if target in data else _writable(target))
        if not state.exact and any(cell.invented for cell in filter(None, cells)):
            for values in written:
                invent.make_finite(values, keep_infinite=values.numel() > 1 and not self.operator.overflows)


def flatten(results: Any) -> list[Any]:
    if isinstance(results, (list, tuple)):
        return [leaf for result in results for leaf in flatten(result)]
    return [results]


def force(cell: Cell) -> None:
    """Run the steps that the cell waits for, oldest first."""
    with lock, on_host():
        waiting = [cell]
        while waiting:
            step = waiting[-1].step
            sources = [source for source in step.sources if source.step] if step else []
            if sources:
                waiting += sources
                continue
            if step:
                step.run()
            waiting.pop()


def values_of(ref: Ref) -> Any:
    """The tensor's values on the host. Only read them, and only until the next operator runs."""
    if ref.cell is not None and ref.cell.step is not None:
        force(ref.cell)
    return _view(ref)


def _converted(value: Any, convert: Callable[[Ref], Any]) -> Any:
    if isinstance(value, Ref):
        return convert(value)
    return [_converted(each, convert) for each in value] if isinstance(value, list) else value


def _view(ref: Ref) -> Any:
    cell = ref.cell
    if cell is None:
        return invent.values_for(ref)
    if cell.data is not None:
        size = (ref.offset + ref.extent) * element_size(ref.dtype)
        return ref.within(cell.data if size <= cell.data.nbytes() else _grown(cell.data, size, ref.dtype))
    if cell.fill is not None and (cell.dtype == ref.dtype or not cell.fill):
        return cell.fill.to(ref.dtype).expand(ref.shape)
    return invent.values_for(ref)


def _first_element(ref: Ref) -> Any:
    cell = ref.target.base if isinstance(ref, Place) else ref.cell
    if cell is not None and cell.data is not None:
        element = ref.within(cell.data)[(0,) * len(ref.shape)]
    else:
        element = cell.fill if cell is not None and cell.fill is not None else invent.constant(ref.dtype)
    return element.to(ref.dtype, copy=True).view((1,) * len(ref.shape))


def _writable(target: Target) -> Any:
    """What the storage held before the step, in memory that the step may change."""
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
    """`size` bytes that start with `data`, if there is any, and go on with invented values."""
    grown = blank(size)
    elements = _elements(grown, dtype)
    elements.copy_(invent.flat(dtype, len(elements)))
    if data is not None:
        _elements(grown, torch.uint8)[: data.nbytes()] = _elements(data, torch.uint8)
    return grown


def _elements(data: Any, dtype: Any) -> Any:
    return torch.empty(0, dtype=dtype, device=HOST).set_(data)


def element_size(dtype: Any) -> int:
    return int(torch._utils._element_size(dtype))


def too_large(count: int) -> bool:
    return count > ELEMENT_LIMIT and not state.exact
