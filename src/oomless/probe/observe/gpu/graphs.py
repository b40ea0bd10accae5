"""Finds the tensors that an autograd graph has saved for backward."""

from __future__ import annotations

from typing import Any, Callable, Iterator

import torch

from ...compat.autograd import SHOWS_PACKED, is_of_checkpointing, saved_tensors
from ...compat.tensors import base_of
from ...hooks import signals, targets
from .. import Options, phases

_MOST_NODES = 200_000


class _GraphState:
    hooked = False  # the job packs saved tensors itself, and unpacking one might recompute or move it
    gradients_in_validation = False


state = _GraphState()


def install(options: Options) -> None:
    if not SHOWS_PACKED:
        targets.SAVED_TENSORS_HOOKS_ENTER.intercept(_note_hooks)
    signals.gradients_wanted.connect(_note_gradients)
    signals.backward_starting.connect(_note_gradients)


def _note_hooks(original: Callable[[Any], None], hooks: Any) -> None:
    state.hooked = True
    original(hooks)


def _note_gradients() -> None:
    state.gradients_in_validation = state.gradients_in_validation or phases.current() == "validation"


class GraphWalk:
    """Visits each node once, however many tensors lead to it."""

    def __init__(self, modules: dict[int, str]) -> None:
        self._modules = modules  # by the id of a parameter
        self._seen: dict[Any, str | None] = {}  # the nodes, kept so that their wrappers stay the same objects
        self._heights: dict[Any, int] = {}  # the longest way from each node to a leaf
        self.reached_an_input = False  # a leaf that is no parameter wants its gradient
        self.met_checkpointing = False

    def saved_by(self, tensor: Any) -> Iterator[tuple[Any, str | None]]:
        """Each saved tensor, with the module of the nearest parameter at or before its operation."""
        waiting = [(tensor.grad_fn, False)]
        while waiting and len(self._seen) < _MOST_NODES:
            node, inputs_done = waiting.pop()
            if node is None or (node in self._seen and not inputs_done):
                continue
            inputs = [each for each, _ in node.next_functions if each is not None]
            if not inputs_done:
                self._seen[node] = None
                waiting += [(node, True), *((each, False) for each in inputs)]
                continue
            saved = list(saved_tensors(node, may_unpack=not state.hooked))
            self._heights[node] = 1 + max((self._heights.get(each, 0) for each in inputs), default=0)
            weights = (self._modules.get(id(base_of(each))) for each in saved if isinstance(each, torch.Tensor))
            module = self._seen[node] = next(filter(None, weights), None) or self._module_of(node, inputs)
            self.met_checkpointing = self.met_checkpointing or any(map(is_of_checkpointing, [node, *saved]))
            yield from ((each, module) for each in saved if isinstance(each, torch.Tensor))

    def _module_of(self, node: Any, inputs: list[Any]) -> str | None:
        leaf = getattr(node, "variable", None)
        if leaf is not None:
            self.reached_an_input |= not isinstance(leaf, torch.nn.Parameter)
            return self._modules.get(id(leaf))
        # A weight lies one or two nodes away: behind a transpose or a cast. Else the latest input tells.
        nearest_first = sorted(inputs, key=lambda each: (min(_depth(each, 3), 3), -self._heights.get(each, 0)))
        return next(filter(None, map(self._seen.get, nearest_first)), None)


def _depth(node: Any, most: int) -> int:
    inputs = [each for each, _ in node.next_functions if each is not None]
    return 1 + _depth(inputs[0], most - 1) if most and len(inputs) == 1 else most * bool(inputs)
