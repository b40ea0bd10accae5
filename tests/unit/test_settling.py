"""When a loop's memory counts as settled."""

import pytest

from oomless.probe.rehearse.loops.history import IterationHistory, IterationStats

MIB = 1 << 20


def settled_history():
    """Like iterations have had two heights, so it has taken a long wait."""
    history = IterationHistory()
    for number in range(40):
        history.add(IterationStats(((100 + number % 2 * 10) * MIB,), (0,), "step", novel=False))
    assert history.suspect and history.settled()
    return history


@pytest.mark.parametrize(("kind", "wait"), [("logging step", 3), ("step", 24)])
def test_a_rise_starts_the_long_wait_anew_unless_a_new_kind_of_iteration_explains_it(kind, wait):
    history, count = settled_history(), 0
    history.add(IterationStats((500 * MIB,), (0,), kind, novel=False))
    while not history.settled():
        history.add(IterationStats((100 * MIB,), (0,), "step", novel=False))
        count += 1
    assert count == wait
