"""Finds the counters behind a loop's conditions, foresees when each condition fires, and brings that moment forward.

`if step % 4500 == 0: validate()` is reached by setting `step` to 4500 at that line. Only values that the real run
reaches are used, and in the order in which it reaches them.
"""

from __future__ import annotations

import ast
import collections
import contextlib
from types import FrameType
from typing import Any

from ...compat.variables import local_variables, set_variable
from ...inspect import sites
from ...inspect.source import Condition
from . import condition_solver
from .policy import Place, Trigger

_HELD = 3  # iterations for which an advanced counter is kept there, should the loop set it back


class IterationCount:
    """The iterations of one loop, over all its passes."""

    def __init__(self) -> None:
        self.passes = self.ran = self.skipped = 0
        self.advanced_at = -_HELD


class _Operand:
    def __init__(self, node: ast.AST, value: Any, clock: IterationCount) -> None:
        self.node, self.value = node, value
        self.stride = self._last_change = 0
        self.period = 1.0  # iterations from one stride to the next
        self.varies, self.only_rises = False, type(value) is int
        self.settable = not isinstance(node, ast.Call)
        self._seen = (clock.passes, clock.ran)
        self._changed_at, self._counted = clock.ran, float(clock.skipped)

    def observe(self, value: Any, clock: IterationCount) -> None:
        change = value - self.value if type(value) is type(self.value) is int else 0
        same_pass, seen_at = self._seen[0] == clock.passes, self._seen[1]
        self.varies = self.varies or value != self.value
        self.only_rises = self.only_rises and change >= 0
        self.value, self._seen = value, (clock.passes, clock.ran)
        if not change:
            return
        if not self.stride and same_pass and change in (1, self._last_change):
            self.stride, self.period = change, max(clock.ran - self._changed_at, 1)
        elif self.stride and change != self.stride:
            strides = change / self.stride
            if clock.advanced_at >= seen_at - 1 and strides > 0 and same_pass:
                self._counted += (strides - 1) * self.period
            elif not 0 < strides * self.period <= clock.ran - seen_at + 1:
                self._counted = clock.skipped  # it starts anew, or is worked out from the loop's true position
        self._last_change, self._changed_at = change, clock.ran

    def overdue(self, clock: IterationCount) -> float:
        return clock.skipped - self._counted


class ConditionTracker:
    """One condition, as one loop meets it."""

    def __init__(self, condition: Condition, clock: IterationCount) -> None:
        self.condition, self._clock = condition, clock
        self._nodes = {name: node for test in condition.tests for name, node in condition_solver.operands(test)}
        self._operands: dict[str, _Operand] = {}
        self._outcomes: collections.Counter[tuple[bool | None, ...]] = collections.Counter()
        self._last_pass: dict[tuple[bool | None, ...], int] = {}  # in which each outcome was met
        self._seen_at = -1
        self._targets: dict[str, int] = {}
        self._held = self._advanced_in = 0
        self._abandoned = False
        self.costly = False  # a loop of its own ran when it fired
        self.ignored: set[str] = set()  # operands that an inner loop counts

    @property
    def counters(self) -> dict[str, _Operand]:
        return {name: each for name, each in self._operands.items() if each.stride and name not in self.ignored}

    @property
    def settable(self) -> bool:
        return all(counter.settable for counter in self.counters.values())

    @property
    def unforeseeable(self) -> bool:
        """Whether its outcome depends on time, chance, a measured figure or a count whose pace is unknown."""
        changing = {name: each for name, each in self._operands.items() if each.varies and name not in self.ignored}
        uneven = [name for name, each in changing.items() if each.only_rises and not each.stride]
        measured = any(isinstance(each.value, float) for each in changing.values())
        return self.condition.by_chance or self._abandoned or measured or any(map(self._may_count_up_to_it, uneven))

    def _may_count_up_to_it(self, name: str) -> bool:
        """Whether counting on could change the outcome. With `if boxes == 0`, a size has only happened to rise."""
        now, tests = self._after(0), self.condition.tests
        if None in self._outcome(now) or sum(each.varies for each in self._operands.values()) > 1:
            return True
        is_plain = all(isinstance(test, ast.Compare) and condition_solver.name_of(test.left) == name for test in tests)
        return not is_plain or bool(
            condition_solver.candidate_steps(tests, lambda more: {**now, name: now[name] + more}, 0)
        )

    @property
    def period(self) -> float:
        """Iterations from one stride to the next."""
        return max((counter.period for counter in self.counters.values()), default=1)

    @property
    def comes_up(self) -> bool:
        """Whether the loop still meets it as often as it did. One inside a rare branch does not."""
        return self._clock.ran - self._seen_at <= self.period + 1

    @property
    def in_use(self) -> bool:
        return self._held > 0

    def meet(self, frame: FrameType) -> None:
        """Read the operands, and set any counter that is being advanced. The frame is about to run the line."""
        if self._seen_at == self._clock.ran or not self._nodes:
            return
        self._seen_at = self._clock.ran
        scope = collections.ChainMap(local_variables(frame), frame.f_globals)
        values = {}
        for name, node in self._nodes.items():
            value = condition_solver.read(node, scope)
            if value is not None:
                values[name] = value
                self._operands.setdefault(name, _Operand(node, value, self._clock)).observe(value, self._clock)
        if self._held:
            values.update(self._set_counters(frame, scope))
        outcome = self._outcome(values)
        self._outcomes[outcome] += 1
        self._last_pass[outcome] = self._clock.passes

    def next_trigger(self, firings: int) -> Trigger | None:
        """When the condition next has an outcome that has been met fewer than `firings` times."""
        counters = self.counters
        if not counters or self._abandoned:
            return None
        tests = self.condition.tests
        points = condition_solver.candidate_steps(tests, self._after, self._ahead())
        for start in sorted(points)[:24]:  # as in `step > 1000 and step % 300 == 0`
            points |= condition_solver.candidate_steps(tests, self._after, start) if len(tests) > 1 else set()
        usual = self._outcomes.most_common(1)[0][0]
        # Validation meets each epoch's changes.
        in_each_pass = self.costly or bool(self.condition.arms and sites.is_user(self.condition.file))
        for strides in sorted(points):
            outcome = self._outcome(self._after(strides))
            in_this_pass = in_each_pass and self._last_pass.get(outcome) != self._clock.passes
            if outcome != usual and (self._outcomes[outcome] < firings or in_this_pass):
                return self._trigger_in(strides)
        return None

    def _trigger_in(self, strides: int) -> Trigger:
        condition = self.condition
        return Trigger(
            Place(*condition.place),
            strides * self.period,
            strides,
            overdue=min(counter.overdue(self._clock) for counter in self.counters.values()),
            comes_up=self.comes_up,
            reachable=self.settable,
            exits=condition.exits,
            matters=condition.may_allocate and sites.is_user(condition.file),
        )

    def _ahead(self) -> int:
        """Strides that were already taken early, where the loop has since set the counter back."""
        if self._advanced_in != self._clock.passes:
            return 0
        counters = [(self._operands[name], target) for name, target in self._targets.items()]
        return max([0, *((target - each.value) // each.stride - 1 for each, target in counters)])

    def advance(self, strides: int) -> dict[str, int]:
        """Move the counters on, from the next time that the line runs. Return the values that they get."""
        self._targets = {name: self._after(strides)[name] for name in self.counters}
        self._held, self._advanced_in = _HELD, self._clock.passes
        return dict(self._targets)

    def release(self) -> None:
        """Stop holding the counters, since the next pass must count from its own start."""
        self._held = 0

    def give_up(self) -> None:
        self._held, self._abandoned = 0, self._held == _HELD

    def _set_counters(self, frame: FrameType, scope: Any) -> dict[str, int]:
        self._held -= 1
        self._clock.advanced_at = self._clock.ran
        done = {}
        for name, target in self._targets.items():
            counter = self._operands[name]
            if (target - counter.value) * counter.stride <= 0:
                self._held = 0  # it kept the value, and counts on by itself
                continue
            if isinstance(counter.node, ast.Name):
                set_variable(frame, name, target)
            else:
                with contextlib.suppress(Exception):
                    condition_solver.assign(counter.node, scope, target)
                counter.settable = condition_solver.read(counter.node, scope) == target
            if counter.settable:
                done[name] = target
                self._targets[name] += counter.stride
        return done

    def _after(self, strides: int) -> dict[str, Any]:
        values = {name: operand.value for name, operand in self._operands.items()}
        values.update({name: each.value + strides * each.stride for name, each in self.counters.items()})
        return values

    def _outcome(self, values: dict[str, Any]) -> tuple[bool | None, ...]:
        results = (condition_solver.evaluate(test, values) for test in self.condition.tests)
        return tuple(None if result is None else bool(result) for result in results)
