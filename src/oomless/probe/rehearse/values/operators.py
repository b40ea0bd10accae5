"""Sorts PyTorch's operators by how the layer treats them."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch

from ...compat.dispatcher import arguments_of, callable_of, has_kernel, schema_text

# Those that write no values, and those whose inner calls say all that there is to know.
_PASSED = re.compile(
    r"aten::(.*empty.*|set_|set|resize_(as_)?|_resize_output_|record_stream|_?pin_memory|_to_copy|copy_|_copy_from.*"
    r"|_unsafe_view|unsafe_split.*|lift|lift_fresh|alias|detach_|(un)?squeeze_|t_|transpose_|as_strided_"
    r"|_cudnn_rnn_flatten_weight|_cudnn_init_dropout_state|_efficientzerotensor|_reshape_copy"
    r"|_?(to_)?sparse.*|.*_sparse_.*|.*nested.*|quantize_per.*|_coalesce.*|_make_dual.*|_assert.*|_functional_.*)"
)
_HEAVY = re.compile(
    r".*(conv(olution|\d|_)|attention|rnn|lstm|gru|batch_norm|_scaled_mm|grouped_mm|ctc_loss|grid_sampler|_cdist).*"
    r"|aten::(_foreach_.*|_fused_.*|(b|add|badd|addb|_int_)?b?mm_?|(add)?mv_?|_addmm_activation|linear|_trilinear)"
)
_SHRINKABLE = re.compile(r"aten::(any|all|a?max|a?min|mean|fill_|zero_|copy_|clone|masked_fill_?|where|isin)")
_OVERWRITING = re.compile(r"aten::(copy_|fill_|zero_|normal_|uniform_|bernoulli_|random_|exponential_)")
_OVERFLOWING = re.compile(r"aten::(div|mul|log|log2|log10|log1p|exp|pow|reciprocal|rsqrt|sum|mean|prod|logit)_?")
_COMPARING = re.compile(r"aten::(eq|ne|gt|ge|lt|le|isin|isnan|isposinf|isneginf)")
_CHOOSING = re.compile(r"aten::(argmax|argmin|max|min|topk|sort|multinomial)")
_SUMMING = re.compile(r"aten::(sum|mean|var|std|dot|linalg_vector_norm|norm)")
_SCORING = re.compile(r"aten::(sigmoid|_softmax|a?max|mul|cat|clone|copy|index)_?")
_LOSS = re.compile(r"aten::(nll_loss(2d)?_forward|(mse|smooth_l1|huber)_loss|binary_cross_entropy(_with_logits)?)")


class Operator:
    """One overload. Making one is cheap; its traits are worked out when it first runs."""

    def __init__(self, full_name: str) -> None:
        self.full_name = full_name
        self.name, _, self._overload = full_name.partition(".")

    @functools.cached_property
    def overload(self) -> Any:
        namespace, _, name = self.name.partition("::")
        return getattr(getattr(getattr(torch.ops, namespace), name), self._overload or "default")

    @functools.cached_property
    def call(self) -> Any:
        return callable_of(self.overload)

    @functools.cached_property
    def arguments(self) -> list[Any]:
        return arguments_of(self.overload)

    @functools.cached_property
    def written(self) -> list[tuple[int, str]]:
        """The position and name of each argument that the operator changes."""
        undeclared = "batch_norm" in self.name and "backward" not in self.name
        return [
            (position, argument.name)
            for position, argument in enumerate(self.arguments)
            if (argument.alias_info and argument.alias_info.is_write)
            or (undeclared and argument.name.startswith("running_"))
        ]

    @functools.cached_property
    def heavy(self) -> bool:
        return not self.name.startswith("aten::") or bool(_HEAVY.fullmatch(self.name))

    @functools.cached_property
    def random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.overload.tags or "generator" in self.positions

    @functools.cached_property
    def checks_values(self) -> bool:
        """Whether its kernel tests its operands with other operators, whose results must therefore be computed."""
        return self.name in ("aten::multinomial", "aten::normal") and has_kernel(self.full_name, "CUDA")

    @functools.cached_property
    def shrinkable(self) -> bool:
        """Whether its result for one element of each operand stands for its result for all."""
        return torch.Tag.pointwise in self.overload.tags or bool(_SHRINKABLE.fullmatch(self.name))

    @functools.cached_property
    def maps_elements(self) -> bool:
        """Whether each element of its result follows from those of its operands, and not from a constant alone."""
        is_copy = self.name in ("aten::copy_", "aten::clone")
        return is_copy or (torch.Tag.pointwise in self.overload.tags and "fill" not in self.name and not self.random)

    @functools.cached_property
    def overwrites(self) -> bool:
        """Whether it ignores what the arguments that it changes held before."""
        return bool(_OVERWRITING.fullmatch(self.name)) or any(argument.is_out for argument in self.arguments)

    @functools.cached_property
    def overflows(self) -> bool:
        """Whether an infinite result is an accident. Elsewhere it may be a mask."""
        return bool(_OVERFLOWING.fullmatch(self.name))

    @functools.cached_property
    def compares(self) -> bool:
        return bool(_COMPARING.fullmatch(self.name))

    @functools.cached_property
    def equates(self) -> bool:
        return self.name in ("aten::eq", "aten::ne")

    @functools.cached_property
    def chooses(self) -> bool:
        """Whether its last result may hold indices into its operand."""
        return bool(_CHOOSING.fullmatch(self.name))

    @functools.cached_property
    def scores(self) -> bool:
        """Whether its result may be probabilities. A difference, such as a box's width, is none."""
        return bool(_SCORING.fullmatch(self.name))

    @functools.cached_property
    def sums(self) -> bool:
        return bool(_SUMMING.fullmatch(self.name))

    @functools.cached_property
    def gathers(self) -> bool:
        return self.name in ("aten::index", "aten::index_select", "aten::gather")

    @functools.cached_property
    def scatters(self) -> bool:
        return self.name.startswith("aten::scatter")

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        return {argument.name: position for position, argument in enumerate(self.arguments)}

    def argument(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        position = self.positions.get(name)
        if position is None:
            return None
        return args[position] if position < len(args) else kwargs.get(name, self.arguments[position].default_value)

    @functools.cached_property
    def is_loss(self) -> bool:
        return bool(_LOSS.fullmatch(self.name))


def makes_values(full_name: str) -> bool:
    """Whether the layer has to see this operator. Factories need not be seen, as they call `fill_` and the like."""
    name, _, overload = full_name.partition(".")
    own_kernel = has_kernel(full_name, "CUDA")
    explicit = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    if _PASSED.fullmatch(name) or not (own_kernel or (name.startswith("aten::") and has_kernel(full_name, *explicit))):
        return False
    try:
        schema = schema_text(name, overload)
    except RuntimeError:  # a kernel whose operator is not defined
        return False
    arguments, _, results = schema.rpartition(") -> ")
    if "!)" in arguments:
        return True
    return "Tensor" in results and "Tensor(" not in results and "Device" not in arguments


def tensor_arguments(values: Any) -> list[Any]:
    """The tensors among an operator's arguments. It runs for every operator, so it knows only lists."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], int):
            found += tensor_arguments(value)
    return found
