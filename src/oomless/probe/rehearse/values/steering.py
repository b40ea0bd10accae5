"""Makes a synthetic mask as full or as empty as it can be, by changing the deferred ops that it comes from.

A threshold has no worst side by itself: `x[m]` and `x[~m]` want opposite ones. So the walk starts where the mask
becomes a size, and goes back to the comparison. Every count, negation and copy of the mask then agrees with it.
"""

from __future__ import annotations

import functools
import re
from typing import Any, Hashable, NamedTuple

import torch

from . import replay
from .deferred import DeferredOp
from .dispatch import HOST
from .origins import CHOICE, MASKS, MATCH, UNBOUNDED
from .shadow import ShadowStorage, ShadowView

FEWEST = 2  # elements that the emptiest mask keeps: with none or one, `max` and batch norm raise
_RISING = re.compile(
    r"aten::((logical|bitwise)_(and|or)|mul|add|sum|cumsum|mean|any|all|a?max|a?min|maximum|minimum|copy|clone|cat"
    r"|stack|repeat|flip|roll|constant_pad_nd|upsample_nearest\dd)_?"
)
_FALLING = re.compile(r"aten::(logical_not|bitwise_not|rsub)_?")
_MOST_WISHES = 4


class Wish(NamedTuple):
    """What another use of a mask or a choice needs, to be at its largest."""

    opposite: bool = False
    choice: int | None = None


class Turns:
    """Uses that cannot be at their largest together, such as `x[m]` and `x[~m]`, take turns from step to step."""

    def __init__(self) -> None:
        self._wishes = [Wish()]
        self._turn, self._step = 0, -1

    @classmethod
    def always(cls, opposite: bool) -> Turns:
        turns = cls()
        turns._wishes = [Wish(opposite)]
        return turns

    def add(self, wish: Wish) -> None:
        if wish not in self._wishes and len(self._wishes) < _MOST_WISHES:
            self._wishes.append(wish)
        replay.rule_out()

    def wish_at(self, step: int) -> Wish:
        if step != self._step:
            self._turn, self._step = (self._turn + 1) % len(self._wishes), step
        return self._wishes[self._turn]


class Steered(NamedTuple):
    """The mark on a shadow that is at its bound."""

    full: bool
    place: Hashable  # of the read that steered it; None for counts of what was steered
    turns: Turns | None


class Steering:
    """One walk, for a read at `place`. Without `turns` it empties masks, and otherwise it fills them."""

    def __init__(self, place: Hashable, turns: Turns | None, step: int, forces: bool = True) -> None:
        self._place, self._turns = place, turns
        self._wish = turns.wish_at(step) if turns else Wish()
        self._forces = forces  # otherwise it leaves comparisons alone, and only moves choices

    def steer(self, view: ShadowView) -> bool:
        """Tell whether the view is now at its bound."""
        full = self._turns is not None and not self._wish.opposite
        return self._visit(view.shadow, full, 0 if self._forces else None)

    def _visit(self, shadow: ShadowStorage | None, full: bool, index: int | None) -> bool:
        if shadow is None or not shadow.synthetic or not shadow.origin:
            return shadow is not None
        if shadow.steered is not None:
            return self._meet(shadow, shadow.steered, full, index)
        if shadow.op is None or not shadow.origin & (MASKS | CHOICE):
            return False
        if self._through(shadow.op, shadow.origin, full, index) and not shadow.origin & UNBOUNDED:
            shadow.steered = Steered(full, self._place, self._turns)
        return shadow.steered is not None

    def _meet(self, shadow: ShadowStorage, mark: Steered, full: bool, index: int | None) -> bool:
        if mark.turns is None or self._turns is None:
            return mark.full == full or mark.place is None
        if self._forces and mark.place != self._place:
            if mark.full != full:
                mark.turns.add(Wish(opposite=True))
            elif index and shadow.dtype is torch.int64:
                mark.turns.add(Wish(choice=index))
        return True

    def _through(self, op: DeferredOp, origin: int, full: bool, index: int | None) -> bool:
        operator = op.operator
        if operator.compares:
            return self._compare(op, origin, full, index)
        if op.recipe:
            return False
        if operator.chooses and origin == CHOICE and _operands(op)[0].dtype.is_floating_point:
            if self._turns is None or index is None:
                return False
            op.amend = functools.partial(_crowd, op.operator, op.args, op.kwargs, self._wish.choice or index)
            return True
        if operator.gathers:
            return self._visit(_operands(op)[0].shadow, full, index)
        if origin == CHOICE and (operator.scatters or operator.name == "aten::histc"):
            return self._visit_all([each for each in op.sources if each.origin == CHOICE], full, index or 0)
        if _FALLING.fullmatch(operator.name):
            full = not full
        elif not _RISING.fullmatch(operator.name) and origin != CHOICE:
            return False
        return self._visit_all(op.sources, full, index)

    def _visit_all(self, shadows: list[Any], full: bool, index: int | None) -> bool:
        steered = [self._visit(shadow, full, index) for shadow in shadows]  # each, also after one has failed
        return all(steered)

    def _compare(self, op: DeferredOp, origin: int, full: bool, index: int | None) -> bool:
        name, views = op.operator.name, [view for view in _operands(op) if view.origin]
        if op.recipe or origin == MATCH or any(view.origin & UNBOUNDED for view in views):
            return self._force(op, full)
        first, other = views[0], op.args[1]
        is_index = first.origin & CHOICE and first.dtype is not torch.bool and not first.dtype.is_floating_point
        if is_index and name == "aten::eq" and full and self._turns:
            return self._visit(first.shadow, full, other if type(other) is int else 0)
        if is_index and first.numel > 1 and op.operator.equates:
            return self._force(op, full)
        if is_index and first.numel > 1:  # which experts got any token, perhaps, and then each takes its own
            self._visit(first.shadow, full, index)
            return False
        if op.results[0] is not None and op.results[0].numel == 1:  # a test of a count, whichever way it is put
            return self._visit_all(op.sources, full, index)
        if isinstance(other, ShadowView):
            return False
        falls = name in ("aten::lt", "aten::le") or (op.operator.equates and (name == "aten::eq") != bool(other))
        return self._visit(first.shadow, full != falls, index)

    def _force(self, op: DeferredOp, full: bool) -> bool:
        if not self._forces or op.operator.written:
            return False
        spared = FEWEST if self._turns is None and not op.shrunk else 0
        result = op.results[0]
        assert result is not None
        op.invent(functools.partial(mask_of, result.numel if spared else 1, full, spared))
        return True


def mask_of(count: int, value: bool, but_first: int = 0) -> Any:
    """A flat mask that holds one value, and the other in its first few elements."""
    mask = torch.full((count,), value, dtype=torch.bool, device=HOST)
    mask[:but_first] = not value
    return mask


def _operands(op: DeferredOp) -> list[ShadowView]:
    flat = [each for value in op.args for each in (value if isinstance(value, list) else [value])]
    return [each for each in flat if type(each) is ShadowView]


def _crowd(operator: Any, args: list[Any], kwargs: dict[str, Any], index: int, results: list[Any]) -> None:
    """Make nearly all rows choose alike, as a router does that has collapsed.

    One row is left for each other choice, so that every expert still gets its gradients and optimizer state.
    """
    shape, indices = args[0].shape, results[-1]
    dim = operator.argument("dim", args, kwargs) if "dim" in operator.positions else -1
    if dim is None or not shape or not indices.numel():
        return
    rows = (indices if indices.dim() == len(shape) else indices.unsqueeze(dim)).movedim(dim, -1)
    options, picks = shape[dim], rows.shape[-1]
    first = torch.full((rows.numel() // picks, 1), index, device=HOST)
    others = min(options, len(first) // 4)
    first[:others, 0] = torch.arange(others, device=HOST)
    rows.copy_(((first + torch.arange(picks, device=HOST)) % options).view(rows.shape))
