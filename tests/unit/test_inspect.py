"""The index of source, the walker of objects and the estimator of trends."""

import collections
import random
import types

import pytest
from support import line_of

from oomless.probe.inspect.objects import Reached, leaves, map_leaves, parts_of, walk
from oomless.probe.inspect.source import source_of
from oomless.probe.inspect.trend import steady_rate

SCRIPT = """
class Rows:
    @timed
    def __init__(self):
        print(self.index)
        self.index, self.other = load()  # sets it

def validate(model, loader, state):
    for batch in loader:
        plain = model(batch)  # no gradients; loss.backward() is only a comment
        state.history[name].append(  # adds
            plain
        )
    for batch in loader:
        attacked = model(batch)  # with gradients
        if robust:
            torch.autograd.grad(attacked, batch)
        history += [attacked]  # adds again
        other_history.append(attacked)
    while not done:
        for _ in range(3):
            pass  # counts
        poll()  # spins
"""


def test_queries_on_the_source(tmp_path):
    path = tmp_path / "train.py"
    path.write_text(SCRIPT)
    source = source_of(str(path))

    def line(text):
        return line_of(path, text)

    assert source.line_setting("index", line("@timed")) == line("# sets it")
    assert sorted(source.lines_adding_to("history")) == [line(".append(  # adds"), line("# adds again")]
    assert [source.asks_for_gradients(line(text)) for text in ("# no gradients", "# with gradients")] == [False, True]
    assert [source.loops_at[line(text)][-1].is_open_ended for text in ("# counts", "# spins")] == [False, True]


def children(owner):
    return (Reached(owner.path + step, part) for step, part, _ in parts_of(owner.value))


def test_each_object_is_reached_once_by_its_shortest_path():
    rows = [b"row"]
    config = types.SimpleNamespace(deep={"inner": {"rows": rows}}, rows=rows, count=3)
    config.itself, seen = config, {}
    paths = [each.path for each in walk([Reached("cfg", config)], children, seen=seen)]
    assert paths == ["cfg", "cfg.deep", "cfg.rows", "cfg.deep['inner']", "cfg.rows[0]"]
    assert list(walk([Reached("again", rows)], children, seen=seen)) == []
    assert len(list(walk([Reached("cfg", config)], children, most=2))) == 2


def test_leaves_keep_their_order_and_containers_their_kind():
    pair = collections.namedtuple("Pair", "left right")
    batch = {"x": [1.5, pair(2.5, "text")], "y": types.SimpleNamespace(z=3.5)}
    assert list(leaves(batch, lambda each: isinstance(each, float), 5, 10)) == [1.5, 2.5, 3.5]
    doubled = map_leaves({"x": batch["x"]}, lambda each: each * 2)
    assert doubled == {"x": [3.0, (5.0, "texttext")]} and type(doubled["x"][1]) is pair


@pytest.mark.parametrize("exact", [False, True])
def test_a_steady_rise_is_measured_and_a_jump_or_a_level_is_none(exact):
    chance = random.Random(0)
    for _ in range(200):
        count, rate = chance.randint(13, 48), chance.randint(1000, 10**6)
        steps, at = range(count), chance.randrange(count)
        noise = [0 if exact else chance.randint(0, rate // 4) for _ in steps]
        assert steady_rate(steps, [rate * step + noise[step] for step in steps], exact) == pytest.approx(rate, rel=0.05)
        assert steady_rate(steps, [rate * (step >= at) for step in steps], exact) == 0
        assert steady_rate(steps, [rate * min(step, count // 3) for step in steps], exact) == 0


def test_a_rise_is_seen_in_readings_that_jumps_have_left_in_clusters():
    steps = [1, 2, 3, 50, 100, 550, 1100, *range(1400, 1440)]
    assert steady_rate(steps, [step // 50 * 5000 for step in steps], exact=True) == pytest.approx(100, rel=0.1)
    assert steady_rate(steps, [5000 * (step > 500) for step in steps], exact=True) == 0
