"""The kernel that sees each operator: it lets the card's kernel allocate, then notes what the results will hold."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from ...guard import report_fault
from . import evidence, host, invent, turns
from .cells import Cell, Ref, address_of, blank, budget, cell_holding, table
from .operators import Operator, tensors_in
from .steps import Place, Step, Target, element_size, flatten, force, too_large, values_of
from .switch import HOST, beneath, on_host, state, within_reach

SMALL_ELEMENTS = 4096
_HEAVY_WORK = 1 << 26  # multiplications, above which not even true operands are multiplied
_CHAIN_LIMIT = 128
# Training steps. A longer chain, as for each layer's moving average or count of batches, would pass for the job's leak.
_CARRIED_LIMIT = 1
_PINNED_BYTES = 1 << 20
_SUM = 2  # at::Reduction
_COPY = Operator("aten::copy_")
_backward_pass = torch._C._current_graph_task_id
_faults: set[str] = set()


def run(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    with beneath():
        operands = tensors_in((*args, *kwargs.values()) if kwargs else args)
        if not any(tensor.is_cuda for tensor in operands):
            return operator.call(*args, **kwargs)
        state.card_operations += 1
        if state.exact and operator.argument("sparse", args, kwargs):
            evidence.not_computed(operator.name, "sparse gradients are not computed")
        seed = host.seed_for(operator, args, kwargs, operands) if operator.random else None
        results = _run_openly(operator, args, kwargs) if operator.checks_values else operator.call(*args, **kwargs)
        note(operator, args, kwargs, operands, results, seed)
        return results


def _run_openly(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    with within_reach():
        return operator.overload._op_dk(torch._C.DispatchKey.CUDA, *args, **kwargs)


def note(operator: Operator, args: Any, kwargs: Any, operands: list[Any], results: Any, seed: int | None) -> None:
    """Give new cells to all that the operator wrote."""
    written = operator.written and tensors_in(
        args[position] if position < len(args) else kwargs.get(name) for position, name in operator.written
    )
    dense = [tensor for tensor in operands if tensor.layout is torch.strided and not tensor.is_nested]
    given = set(map(address_of, dense))
    # A result in an operand's storage is the operand itself, or a view that the schema does not declare.
    made = [each if _is_dense_on_card(each) and address_of(each) not in given else None for each in flatten(results)]
    outputs = [tensor for tensor in written + made if _is_dense_on_card(tensor)]
    try:
        if written:
            turns.note_writes(outputs)
        if outputs and len(dense) == len(operands) and _worth_keeping(operator, operands, outputs):
            capture = _Capture(operator, seed)
            if capture.take(args, kwargs, made):
                return
    except Exception:
        if operator.name not in _faults:
            _faults.add(operator.name)
            report_fault(f"values of {operator.name}")
    for tensor in outputs:
        table.forget(tensor)


def note_copy(target: Any, source: Any) -> None:
    note(_COPY, (target, source), {}, [target, source], target, None)


def _is_dense_on_card(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda and value.layout is torch.strided and not value.is_nested


def _worth_keeping(operator: Operator, operands: list[Any], outputs: list[Any]) -> bool:
    if state.exact:
        return True
    if makes_gradients():
        invent.Progress.steps = max(invent.Progress.steps, _backward_pass() + 1)
        return not outputs[0].dtype.is_floating_point
    if not operator.heavy:
        return not _is_weight(outputs[0])
    for tensor in operands:
        cell = table.get(tensor)
        if tensor.is_cuda and (cell is None or cell.invented):
            return False
    sizes = sorted(tensor.numel() for tensor in operands)[-2:]
    return math.prod(sizes) * outputs[0].numel() <= _HEAVY_WORK**2 and len(outputs) <= 8


def makes_gradients() -> bool:
    """Whether this thread is in a backward pass, and not running a checkpointed block again."""
    return _backward_pass() >= 0 and not torch.is_grad_enabled()


def _is_weight(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and tensor.numel() > SMALL_ELEMENTS


class _Capture:
    """Builds one step."""

    def __init__(self, operator: Operator, seed: int | None) -> None:
        self._step = Step(operator)
        self._step.seed = seed
        self._operands: list[Ref] = []
        self._places: list[Place] = []
        self._outputs: dict[int, tuple[Any, Cell, Target]] = {}

    def take(self, args: Any, kwargs: dict[str, Any], made: list[Any]) -> bool:
        """False where nothing useful can be said of the results."""
        step = self._step
        written = {key for both in step.operator.written for key in both}
        step.args = [self._argument(value, position in written) for position, value in enumerate(args)]
        step.kwargs = {name: self._argument(value, name in written) for name, value in kwargs.items()}
        step.results = [None if each is None else self._place(each, fresh=True) for each in made]
        step.sources = [ref.cell for ref in self._operands if ref.cell is not None]
        step.sources += [target.base for target in step.targets if target.base is not None]
        invented = any(ref.invented for ref in self._operands) or self._reads_invented_base()
        if invented and not state.exact:
            self._choose_recipe(args, kwargs)
        if not step.recipe and self._too_large():
            if not self._shrink():
                return False
            invented = invented or bool(self._operands) or step.operator.random or bool(step.sources)
        chain = 1 + max((source.chain for source in step.sources), default=0)
        waiting = [source.step for source in step.sources if source.step]
        step.carried = max((each.carried + (each.made_in != step.made_in) for each in waiting), default=0)
        overdue = chain > _CHAIN_LIMIT or step.carried > _CARRIED_LIMIT
        if overdue and invented and self._places[0].numel > 1:
            return False
        self._publish(invented, chain, overdue)
        return True

    def _argument(self, value: Any, written: bool) -> Any:
        if isinstance(value, torch.Tensor):
            if written and value.is_cuda:
                return self._place(value, fresh=False)
            ref = Ref(value, table.get(value)) if value.is_cuda else _host_operand(value)
            self._operands.append(ref)
            return ref
        if isinstance(value, (list, tuple)):
            return [self._argument(each, written) for each in value]
        return value

    def _place(self, tensor: Any, fresh: bool) -> Place:
        address, size = address_of(tensor), tensor.untyped_storage().nbytes()
        whole = (fresh or self._step.operator.overwrites) and tensor.numel() * tensor.element_size() >= size
        if address not in self._outputs:
            cell = Cell(tensor.dtype, invented=False)
            target = Target(cell, size, None if whole or fresh else table.get(tensor))
            self._outputs[address] = tensor, cell, target
            self._step.targets.append(target)
        _, cell, target = self._outputs[address]
        place = Place(tensor, target, whole)
        if not whole and not fresh:
            _carry_over(cell, place, self._step.operator.overwrites)
        self._places.append(place)
        return place

    def _reads_invented_base(self) -> bool:
        return not self._step.operator.overwrites and any(cell.invented for _, cell, _ in self._outputs.values())

    def _choose_recipe(self, args: Any, kwargs: dict[str, Any]) -> None:
        step, first = self._step, self._places[0]
        if step.operator.written or too_large(first.numel):
            return
        needed: list[Ref] = []
        if step.operator.full_name == "aten::eq.Tensor" and first.numel > 1:
            labels = [ref for ref in self._operands if not ref.invented and ref.numel > 1]
            if labels and all(ref.dtype is torch.int64 for ref in self._operands):
                step.recipe = functools.partial(invent.matches, first.shape, labels[0])
        elif step.operator.is_loss:
            labels, ignored = self._operands[1:2], step.operator.argument("ignore_index", args, kwargs)
            summed = step.operator.argument("reduction", args, kwargs) == _SUM
            needed = labels if summed and ignored is not None and not too_large(labels[0].numel) else []
            step.recipe = functools.partial(_loss, first.shape, labels[0] if summed else None, ignored)
        if step.recipe:
            step.args, step.kwargs, step.sources = [], {}, [ref.cell for ref in needed if ref.cell]

    def _too_large(self) -> bool:
        return any(too_large(ref.numel) for ref in self._operands) or any(
            too_large(target.size // element_size(target.dtype)) for target in self._step.targets
        )

    def _shrink(self) -> bool:
        first = self._places[0]
        self._step.shrunk = self._step.operator.shrinkable
        return self._step.shrunk and first.numel * element_size(first.dtype) >= first.target.size

    def _publish(self, invented: bool, chain: int, overdue: bool) -> None:
        step, lineage, pins = self._step, 0, 0
        for source in step.sources:
            source.readers += 1
            lineage, pins = max(lineage, source.lineage), max(pins, source.pins)
            if source.data is not None:
                budget.touch(source)
        for tensor, cell, _ in self._outputs.values():
            cell.step, cell.chain, cell.lineage, cell.pins = step, chain, lineage + 1, pins
            if invented:
                cell.invented, cell.missing = True, 0
            table.put(tensor, cell)
        # A loss that the script keeps must not keep each batch's labels alive.
        summary = pins > _PINNED_BYTES and step.targets[0].size <= 16
        if state.exact or summary or overdue:
            force(cell)


def _loss(shape: Any, summed_over: Ref | None, ignored: int | None) -> Any:
    if summed_over is None:
        return invent.losses(shape)
    counted = ignored is not None and not too_large(summed_over.numel)
    return invent.losses(shape) * ((values_of(summed_over) != ignored).sum() if counted else summed_over.numel)


def _carry_over(cell: Cell, place: Place, overwrites: bool) -> None:
    """What a storage held before stays invented, until all of a fresh one has been overwritten."""
    base = place.target.base
    if base is not None and not base.invented:
        return
    missing = base.missing if base is not None else place.target.size // element_size(place.dtype)
    cell.missing = max(missing - place.numel, 0) if overwrites else 0
    cell.invented = not state.exact and bool(place.target.size) and not (overwrites and missing and not cell.missing)


def _host_operand(tensor: Any) -> Ref:
    """The script may change a host tensor before the step runs, so the step takes a copy."""
    if too_large(tensor.numel()):
        return Ref(tensor, None)
    cell, data = Cell(tensor.dtype, invented=False), blank(tensor.numel() * tensor.element_size())
    with on_host():
        copy = torch.empty(0, dtype=tensor.dtype, device=HOST).set_(data, 0, tensor.shape).copy_(tensor)
    cell.store(data)
    return Ref(copy, cell)


def assign(tensor: Any, values: Any, invented: bool) -> None:
    """Make host values the contents of a card tensor that covers its storage."""
    with on_host():
        table.put(tensor, cell_holding(values, tensor, invented))
