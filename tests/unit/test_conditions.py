"""Foreseeing conditions, and getting hold of a running loop's iterator."""

import ast
import operator
import random
import sys

from oomless.probe.compat import iterators
from oomless.probe.rehearse.loops import condition_solver

FORMS = [
    "step % {a} == 0",
    "(step + 1) % {a} == 0",
    "step % {a} == {a} - 1",
    "step >= {a}",
    "{b} * {a} + step == {a} * 9",
    "step in ({a}, {a} * {b})",
    "step == max({a} * 3 // {b}, 1)",
]


def test_the_next_change_of_a_condition_is_always_foreseen():
    chance = random.Random(0)
    for _ in range(400):
        text = chance.choice(FORMS).format(a=chance.randint(20, 300), b=chance.randint(1, 7))
        start, stride = chance.randint(0, 200), chance.choice([1, 1, 2, 4])
        code = compile(text, "condition", "eval")
        outcomes = [eval(code, {"step": start + stride * count}) for count in range(3000)]
        change = next((count for count, outcome in enumerate(outcomes) if outcome != outcomes[0]), None)
        test = ast.parse(text, mode="eval").body
        points = condition_solver.candidate_steps([test], lambda count, s=start, d=stride: {"step": s + d * count}, 0)
        assert change is None or change in points, (text, start, stride)
        assert condition_solver.evaluate(test, {"step": start}) == outcomes[0]


def test_the_iterator_of_a_running_loop_is_found_under_its_wrappers():
    left = []

    def job():
        for _ in enumerate(zip(range(3), (each for each in range(3)), strict=False)):
            pass

    def trace(frame, event, _):
        found = iterators.loop_iterator(frame) if event == "line" and frame.f_code is job.__code__ else None
        if found is not None:
            left.append(operator.length_hint(next(s for s in iterators.sources(found) if "range" in type(s).__name__)))
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        job()
    finally:
        sys.settrace(before)
    assert left == [2, 1, 0]
