"""The kernel that sees each operator: it lets the GPU's kernel allocate, then notes what the results will hold."""

from __future__ import annotations

import functools
import math
import weakref
from typing import Any

import torch

from ...compat.autograd import backward_pass
from ...compat.dispatcher import address_of, element_size, kernel_at
from ...guard import report_fault
from ...inspect import sites
from ...observe import phases
from ..budget import done as work
from . import host, origins, replay, synthetic, taint_events
from .deferred import DeferredOp, OutputStorage, OutputView, flatten, materialize, too_large, values_of
from .dispatch import HOST, interception_off, interception_on, is_wanted, launch, on_host, state
from .operators import Operator, tensor_arguments
from .shadow import ShadowStorage, ShadowView, blank, budget, shadow_holding, table
from .steering import mask_of

SMALL_ELEMENTS = 4096
_HEAVY_WORK = 1 << 26  # multiplications, above which not even true operands are multiplied
_CHAIN_LIMIT = 128
# Training steps. A longer chain, as for each layer's moving average or count of batches, would pass for the job's leak.
_CARRIED_LIMIT = 1
_PINNED_BYTES = 1 << 20
_END_TOKENS = 16
_THRESHOLDS = {"aten::gt": True, "aten::ge": True, "aten::lt": False, "aten::le": False}  # true for a high score
_MUCH = 1 << 15
_BACKLOG = 1 << 23  # bytes
_MOST_MADE = 1 << 16
_VOCABULARY = 4096
_MOST_SCORES = 1 << 19
_SUM = 2  # at::Reduction
_COPY = Operator("aten::copy_")
_faults: set[str] = set()


def run(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    with interception_off():
        operands = tensor_arguments((*args, *kwargs.values()) if kwargs else args)
        if not any(tensor.is_cuda for tensor in operands):
            return operator.call(*args, **kwargs)
        state.gpu_operations += 1
        if state.meter is not None and not is_wanted():
            return launch(operator, operator.call, args, kwargs)
        if state.exact and operator.argument("sparse", args, kwargs):
            taint_events.not_computed(operator.name, "sparse gradients are not computed")
        seed = host.seed_for(operator, args, kwargs, operands) if operator.random else None
        call = functools.partial(_run_openly, operator) if operator.checks_values else operator.call
        results = launch(operator, call, args, kwargs)
        note(operator, args, kwargs, operands, results, seed)
        return results


def _run_openly(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    with interception_on():
        return kernel_at(operator.overload, "CUDA")(*args, **kwargs)


def note(operator: Operator, args: Any, kwargs: Any, operands: list[Any], results: Any, seed: int | None) -> None:
    """Give new shadows to all that the operator wrote."""
    written = operator.written and tensor_arguments(
        args[position] if position < len(args) else kwargs.get(name) for position, name in operator.written
    )
    dense = [tensor for tensor in operands if tensor.layout is torch.strided and not tensor.is_nested]
    given = set(map(address_of, dense))
    # A result in an operand's storage is the operand itself, or a view that the schema does not declare.
    made = [each if _is_dense_on_gpu(each) and address_of(each) not in given else None for each in flatten(results)]
    outputs = [tensor for tensor in written + made if _is_dense_on_gpu(tensor)]
    try:
        if written:
            replay.note_writes(outputs)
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


def _is_dense_on_gpu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda and value.layout is torch.strided and not value.is_nested


def _worth_keeping(operator: Operator, operands: list[Any], outputs: list[Any]) -> bool:
    if state.exact:
        return True
    if makes_gradients():
        synthetic.TrainingProgress.steps = max(synthetic.TrainingProgress.steps, backward_pass() + 1)
        return not outputs[0].dtype.is_floating_point
    if not operator.heavy:
        return not _is_weight(outputs[0]) and not _stays_junk(operator, operands, outputs)
    for tensor in operands:
        shadow = table.get(tensor)
        if tensor.is_cuda and (shadow is None or shadow.synthetic):
            return False
    sizes = sorted(tensor.numel() for tensor in operands)[-2:]
    return math.prod(sizes) * outputs[0].numel() <= _HEAVY_WORK**2 and len(outputs) <= 8


def _stays_junk(operator: Operator, operands: list[Any], outputs: list[Any]) -> bool:
    """Whether it works element by element on many floats of which nothing is known, so that its result is no better."""
    result = outputs[0]
    if not operator.maps_elements or result.numel() <= _MUCH or not result.dtype.is_floating_point:
        return False
    return all(each.is_cuda and each.dtype.is_floating_point and table.get(each) is None for each in operands)


def makes_gradients() -> bool:
    """Whether this thread is in a backward pass, and not running a checkpointed block again."""
    return backward_pass() >= 0 and not torch.is_grad_enabled()


def _is_weight(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and tensor.numel() > SMALL_ELEMENTS


class _Capture:
    """Builds one op."""

    def __init__(self, operator: Operator, seed: int | None) -> None:
        self._op = DeferredOp(operator)
        self._op.seed = seed
        self._operands: list[ShadowView] = []
        self._places: list[OutputView] = []
        self._outputs: dict[int, tuple[Any, ShadowStorage, OutputStorage]] = {}

    def take(self, args: Any, kwargs: dict[str, Any], made: list[Any]) -> bool:
        """Take the op's arguments and results. False where nothing useful can be said of the results."""
        op = self._op
        written = {key for both in op.operator.written for key in both}
        op.args = [self._argument(value, position in written) for position, value in enumerate(args)]
        op.kwargs = {name: self._argument(value, name in written) for name, value in kwargs.items()}
        op.results = [None if each is None else self._place(each, fresh=True) for each in made]
        op.sources = [view.shadow for view in self._operands if view.shadow is not None]
        op.sources += [target.base for target in op.targets if target.base is not None]
        is_synthetic = any(view.synthetic for view in self._operands) or self._reads_synthetic_base()
        if is_synthetic and not state.exact:
            self._trace_origins()
            self._choose_recipe(args, kwargs)
        if is_synthetic and not (op.recipe or state.exact) and self._is_uniform():
            self._shrink()
        if not op.recipe and self._too_large():
            if not self._shrink():
                return False
            is_synthetic = is_synthetic or bool(self._operands) or op.operator.random or bool(op.sources)
        chain = 1 + max((source.chain for source in op.sources), default=0)
        waiting = [source.op for source in op.sources if source.op]
        op.carried = max((each.carried + (each.made_in != op.made_in) for each in waiting), default=0)
        overdue = chain > _CHAIN_LIMIT or op.carried > _CARRIED_LIMIT
        if overdue and is_synthetic and self._places[0].numel > 1:
            return False
        self._publish(is_synthetic, chain, overdue)
        return True

    def _argument(self, value: Any, written: bool) -> Any:
        if isinstance(value, torch.Tensor):
            if written and value.is_cuda:
                return self._place(value, fresh=False)
            view = ShadowView(value, table.get(value)) if value.is_cuda else _host_operand(value)
            self._operands.append(view)
            return view
        if isinstance(value, (list, tuple)):
            return [self._argument(each, written) for each in value]
        return value

    def _place(self, tensor: Any, fresh: bool) -> OutputView:
        address, size = address_of(tensor), tensor.untyped_storage().nbytes()
        whole = (fresh or self._op.operator.overwrites) and tensor.numel() * tensor.element_size() >= size
        if address not in self._outputs:
            shadow = ShadowStorage(tensor.dtype, synthetic=False)
            target = OutputStorage(shadow, size, None if whole or fresh else table.get(tensor))
            self._outputs[address] = tensor, shadow, target
            self._op.targets.append(target)
        _, shadow, target = self._outputs[address]
        place = OutputView(tensor, target, whole)
        if not whole and not fresh:
            _carry_over(shadow, place, self._op.operator.overwrites)
        self._places.append(place)
        return place

    def _reads_synthetic_base(self) -> bool:
        return not self._op.operator.overwrites and any(shadow.synthetic for _, shadow, _ in self._outputs.values())

    def _trace_origins(self) -> None:
        op = self._op
        for place in self._places:
            shadow, base = place.target.shadow(), place.target.base
            assert shadow is not None
            before = 0 if not shadow.synthetic else base.origin if base else origins.RAW
            shadow.origin = origins.of_result(op.operator, op.args, self._operands, place, before)

    def _choose_recipe(self, args: Any, kwargs: dict[str, Any]) -> None:
        op, first = self._op, self._places[0]
        if op.operator.written or too_large(first.numel):
            return
        needed: list[ShadowView] = []
        if op.operator.full_name == "aten::eq.Tensor" and first.numel > 1:
            labels = [view for view in self._operands if not view.synthetic and view.numel > 1]
            guesses = [view for view in self._operands if view.synthetic and view.numel == first.numel]
            if labels and guesses and all(view.dtype is torch.int64 for view in self._operands):
                op.recipe = functools.partial(synthetic.matches, first.shape, labels[0])
        elif op.operator.name in _THRESHOLDS and _are_scores(self._operands, args[1]):
            op.recipe = functools.partial(synthetic.few_pass, first.numel, _THRESHOLDS[op.operator.name])
        elif op.operator.name == "aten::isin" and _looks_for_few_tokens(self._operands):
            op.recipe = functools.partial(mask_of, 1, bool(op.operator.argument("invert", args, kwargs)))
            if any(frame.f_code.co_name == "generate" for frame in sites.frames()):
                taint_events.note_generation(None)
        elif op.operator.chooses and (options := self._vocabulary(args, kwargs)):
            picks = op.operator.argument("k", args, kwargs) or op.operator.argument("num_samples", args, kwargs) or 1
            op.recipe = functools.partial(synthetic.best_tokens, first.numel // picks, picks, options, len(op.results))
        elif op.operator.sums and first.numel == 1 and _are_slow_junk(self._operands):
            op.recipe = functools.partial(synthetic.losses, first.shape)
        elif op.operator.is_loss:
            labels, ignored = self._operands[1:2], op.operator.argument("ignore_index", args, kwargs)
            summed = op.operator.argument("reduction", args, kwargs) == _SUM
            needed = labels if summed and ignored is not None and not too_large(labels[0].numel) else []
            op.recipe = functools.partial(_loss, first.shape, labels[0] if summed else None, ignored)
        if op.recipe:
            op.args, op.kwargs, op.sources = [], {}, [view.shadow for view in needed if view.shadow]

    def _vocabulary(self, args: Any, kwargs: dict[str, Any]) -> int:
        """Among how many tokens the op chooses, if there are so many scores that computing them would be slow."""
        operator, scores = self._op.operator, self._operands[0]
        if operator.name == "aten::sort" or self._places[-1].dtype is not torch.int64 or not self._places[0].numel:
            return 0
        dim = operator.argument("dim", args, kwargs) if "dim" in operator.positions else -1
        is_many = scores.numel > _MOST_SCORES and scores.shape[-1] >= _VOCABULARY and scores.dtype.is_floating_point
        return scores.shape[-1] if is_many and dim in (-1, len(scores.shape) - 1) else 0

    def _too_large(self) -> bool:
        return any(too_large(view.numel) for view in self._operands) or any(
            too_large(target.size // element_size(target.dtype)) for target in self._op.targets
        )

    def _is_uniform(self) -> bool:
        """Whether a large result is alike throughout, as a search for NaNs is, and all that is made from it."""
        op, operands = self._op, self._operands
        if op.operator.written or not operands or operands[0].numel <= _MUCH or not op.operator.shrinkable:
            return False
        if op.operator.compares and origins.tests_for_nan(op.operator, op.args, operands):
            op.args, op.sources = [_without_values(each) for each in op.args], []
            return True
        return all(view.shadow is not None and view.shadow.is_uniform for view in operands)

    def _shrink(self) -> bool:
        first = self._places[0]
        self._op.shrunk = self._op.operator.shrinkable
        return self._op.shrunk and first.numel * element_size(first.dtype) >= first.target.size

    def _publish(self, is_synthetic: bool, chain: int, overdue: bool) -> None:
        op, lineage, pins = self._op, 0, 0
        work.captured += 1
        for source in op.sources:
            source.readers += 1
            lineage, pins = max(lineage, source.lineage), max(pins, source.pins)
            if source.data is not None:
                budget.touch(source)
        backlog = max((each.backlog for each in op.sources), default=0) + sum(each.size for each in op.targets)
        for address, (tensor, shadow, _) in self._outputs.items():
            shadow.backlog = backlog
            shadow.op, shadow.chain, shadow.lineage, shadow.pins = op, chain, lineage + 1, pins
            if is_synthetic:
                shadow.synthetic, shadow.missing = True, 0
            table.put(tensor, shadow)
            for region in shadow.regions if shadow.is_telling else ():
                if not region.is_needed and len(region.made) < _MOST_MADE:
                    region.made.append((address, weakref.ref(shadow), bool(op.operator.written)))
        # A loss that the script keeps must not keep each batch's labels alive.
        summary = pins > _PINNED_BYTES and op.targets[0].size <= 16
        if state.exact or summary or overdue:
            materialize(shadow, is_asked_for=False)


def _are_scores(operands: list[ShadowView], threshold: Any) -> bool:
    """Whether a trained model's many scores meet a threshold. Most would be near zero."""
    scores = operands[0]
    is_evaluating = phases.current() == "validation" and not torch.is_grad_enabled()
    is_raw = bool(scores.origin & origins.RAW) and scores.dtype.is_floating_point
    is_score = scores.shadow is None or (scores.shadow.op is not None and scores.shadow.op.operator.scores)
    is_probability = type(threshold) is float and 0 < threshold < 1
    return is_evaluating and is_raw and is_score and is_probability and scores.numel > SMALL_ELEMENTS


def _without_values(argument: Any) -> Any:
    if isinstance(argument, ShadowView):
        argument.shadow = None
    return argument


def _are_slow_junk(operands: list[ShadowView]) -> bool:
    """Whether they are floats of no meaning, such as gradients, and it would be slow to compute with them."""
    return all(is_costly_junk(view) or is_much_junk(view) for view in operands)


def is_much_junk(view: ShadowView) -> bool:
    return view.numel > _MUCH and _is_junk(view)


def is_costly_junk(view: ShadowView) -> bool:
    """Whether much would have to be computed, only to get floats of no meaning."""
    return view.shadow is not None and view.shadow.backlog > _BACKLOG and _is_junk(view)


def _is_junk(view: ShadowView) -> bool:
    return bool(view.origin & origins.RAW and view.dtype.is_floating_point)


def _looks_for_few_tokens(operands: list[ShadowView]) -> bool:
    """Whether `isin` asks if synthetic tokens are end tokens, which is how Hugging Face's `generate` stops."""
    tokens, wanted = operands[0], operands[-1]
    return tokens.synthetic and tokens.dtype is torch.int64 and not wanted.synthetic and wanted.numel <= _END_TOKENS


def _loss(shape: Any, summed_over: ShadowView | None, ignored: int | None) -> Any:
    if summed_over is None:
        return synthetic.losses(shape)
    counted = ignored is not None and not too_large(summed_over.numel)
    return synthetic.losses(shape) * ((values_of(summed_over) != ignored).sum() if counted else summed_over.numel)


def _carry_over(shadow: ShadowStorage, place: OutputView, overwrites: bool) -> None:
    """Carry a storage's taint over to its new shadow.

    What a storage held before stays synthetic, until all of a fresh one has been overwritten.
    """
    base = place.target.base
    if base is not None and not base.synthetic:
        return
    missing = base.missing if base is not None else place.target.size // element_size(place.dtype)
    shadow.missing = max(missing - place.numel, 0) if overwrites else 0
    shadow.synthetic = (
        not state.exact and bool(place.target.size) and not (overwrites and missing and not shadow.missing)
    )


def _host_operand(tensor: Any) -> ShadowView:
    """Copy an operand that is on the host.

    The script may change a host tensor before the op runs, so the op takes a copy.
    """
    if too_large(tensor.numel()):
        return ShadowView(tensor, None)
    shadow, data = ShadowStorage(tensor.dtype, synthetic=False), blank(tensor.numel() * tensor.element_size())
    with on_host():
        copy = torch.empty(0, dtype=tensor.dtype, device=HOST).set_(data, 0, tensor.shape).copy_(tensor)
    shadow.store(data)
    return ShadowView(copy, shadow)


def assign(tensor: Any, values: Any, is_synthetic: bool) -> None:
    """Make host values the contents of a GPU tensor that covers its storage."""
    with on_host():
        table.put(tensor, shadow_holding(values, tensor, is_synthetic))
