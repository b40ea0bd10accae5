"""Getting hold of a running loop's iterator, and moving it."""

import itertools
import operator
import random
import sys

from oomless.probe.compat import iterators, positions


def test_an_iterator_that_is_moved_gives_what_it_would_have_given():
    chance = random.Random(0)
    for _ in range(300):
        start, step, taken, ahead = chance.randint(-9, 9), chance.choice([1, 3, -2]), *chance.sample(range(1, 40), 2)
        source = chance.choice([range(start, start + 200 * step, step), list(range(200)), dict.fromkeys(range(200))])

        def build(source=source, start=start):
            return enumerate(itertools.islice(zip(source, itertools.count(abs(start))), 100), start)

        moved, expected = build(), list(build())[taken + ahead :]
        list(itertools.islice(moved, taken))
        waiting = [moved]
        while waiting:
            each = waiting.pop()
            waiting += positions.inner(each)
            if positions.step(each) is not None:
                positions.set_next_number(each, positions.next_number(each) + ahead * positions.step(each))
            if positions.left(each) is not None:
                positions.set_left(each, positions.left(each) - ahead)
        assert list(moved) == expected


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
