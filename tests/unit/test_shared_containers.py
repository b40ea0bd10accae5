"""SharedList, SharedDict and share, in one process."""

import collections
import copy
import dataclasses
import functools
import pickle
import random
import subprocess
import sys
import types
import weakref

import numpy
import pytest

from oomless import ReadOnlyError, SharedDict, SharedList, share


def random_key(rng, depth=0):
    makers = [
        lambda: rng.randint(-50, 50) << rng.choice([0, 20, 70]),
        lambda: rng.randrange(40) / 2,
        lambda: "".join(rng.choices("aé\ud800", k=rng.randrange(4))),
        lambda: rng.randbytes(rng.randrange(2)),
        lambda: rng.choice([None, True, False]),
        lambda: tuple(random_key(rng, depth + 1) for _ in range(rng.randrange(3))),
    ]
    return rng.choice(makers[: 6 - (depth > 1)])()


def random_item(rng, depth=0):
    kind, size = rng.randrange(5) if depth < 3 else 0, rng.randrange(4)
    if kind < 2:
        return random_key(rng)
    parts = [random_item(rng, depth + 1) for _ in range(size)]
    return [parts, tuple(parts), {random_key(rng): part for part in parts}][kind - 2]


def records(count=300):
    return [{"id": i, "box": [i, 1.5], "name": f"{i}.jpg"} for i in range(count)]


@pytest.mark.parametrize("seed", range(5))
def test_a_shared_list_reads_as_the_list_does(seed):
    rng = random.Random(seed)
    for size in (0, 1, 33, 700):
        plain = [random_item(rng) for _ in range(size)]
        shared = SharedList(iter(plain))
        assert shared == plain and repr(list(shared)) == repr(plain) and list(reversed(shared)) == plain[::-1]
        for _ in range(50):
            cut = slice(rng.randint(-40, 40), rng.randint(-40, 40), rng.choice([None, 2, -1]))
            assert shared[cut] == plain[cut]
            index = numpy.int64(rng.randint(-size - 2, size + 2))
            if -size <= index < size:
                assert shared[index] == plain[index]
            else:
                with pytest.raises(IndexError):
                    shared[index]
        assert pickle.loads(pickle.dumps(shared)) == copy.deepcopy(shared) == plain


@pytest.mark.parametrize("seed", range(5))
def test_a_shared_dict_reads_as_the_dict_does(seed):
    rng = random.Random(seed)
    for size in (0, 1, 700):
        plain = {random_key(rng): random_item(rng) for _ in range(size)}
        shared = SharedDict(plain)
        assert shared == plain and repr(list(shared.items())) == repr(list(plain.items()))
        for key in (*(random_key(rng) for _ in range(300)), numpy.int64(3), 3.0, numpy.str_("a")):
            assert (key in shared, shared.get(key, "none")) == (key in plain, plain.get(key, "none"))
        assert pickle.loads(pickle.dumps(shared)) == plain


def test_keys_whose_hash_differs_between_processes_are_refused():
    for key in (object(), float("nan"), (1, frozenset("a"))):
        with pytest.raises(TypeError, match="A shared key must be"):
            SharedDict({key: 1})


@pytest.mark.parametrize(
    "change",
    ["a[0] = 1", "del a[0]", "a.append(1)", "a.sort()", "a += [1]", "random.shuffle(a)", "d[1] = 2", "d.pop(1)"],
)
def test_changing_a_container_raises(change):
    with pytest.raises(ReadOnlyError, match="read-only"):
        exec(change, {"a": SharedList([2, 1]), "d": SharedDict({1: 1}), "random": random})


@pytest.mark.parametrize("seed", range(20))
def test_a_changed_item_is_never_read_back_as_it_was(seed):
    """However long the item, or only a part of it, was held before the change."""
    rng, shared = random.Random(seed), SharedList(records())
    boxes, changed = {}, set()
    for _ in range(1500):
        index = rng.randrange(len(shared))
        if index in changed:
            with pytest.raises(ReadOnlyError, match=f"Item {index} "):
                shared[index]
        elif rng.random() < 0.05:
            boxes[index] = shared[index]["box"]
        else:
            assert shared[index]["box"] == [index, 1.5]
        if boxes and rng.random() < 0.02:
            index = rng.choice(list(boxes))
            boxes.pop(index).append(0)
            changed.add(index)
    assert changed


def test_arrays_and_objects_are_watched_too():
    shared = SharedList([{"a": numpy.arange(4), "s": {i}} for i in range(100)])
    assert [item["a"].sum() for _ in range(2) for item in shared] == [6] * 200
    shared[3]["a"][0] = 9
    with pytest.raises(ReadOnlyError):
        list(shared)


@dataclasses.dataclass
class Sample:
    path: str
    label: int


def test_copies_are_let_go():
    shared = SharedList(Sample(str(i), i) for i in range(1000))
    copies = [weakref.ref(sample) for sample in shared]
    assert sum(each() is not None for each in copies) < 100


class Slotted:
    __slots__ = ("inner",)


def test_share_finds_containers_however_they_are_wrapped():
    rows = records()
    slotted = Slotted()
    slotted.inner = types.SimpleNamespace(rows=rows, again=rows, index={f"k{i}": (i, i) for i in range(500)})
    captured = records(400)
    dataset = types.SimpleNamespace(
        parts=({"train": [functools.partial(print, slotted)]},),
        transform=lambda: captured,
        samples=[Sample(str(i), i) for i in range(900)],
        small=[1, 2, 3],
        handles=[[sys.stdin, i, i, i] for i in range(500)],
        counts=collections.defaultdict(list, {i: [i] for i in range(900)}),
    )
    dataset.itself = dataset
    assert share(dataset) is dataset
    assert type(slotted.inner.rows) is SharedList and slotted.inner.rows is slotted.inner.again
    assert slotted.inner.rows == rows and slotted.inner.index["k7"] == (7, 7)
    assert type(slotted.inner.index) is SharedDict and type(captured) is SharedList
    assert type(dataset.samples) is SharedList and dataset.samples[5] == Sample("5", 5)
    assert [type(each) for each in (dataset.small, dataset.handles)] == [list, list]
    assert type(dataset.counts) is collections.defaultdict


def test_items_that_refer_to_themselves_are_shared():
    rows = records()
    for row in rows:
        row["self"] = row
    shared = SharedList(rows)
    assert all(row["self"] is row for row in shared)


def test_importing_is_cheap():
    code = "import sys, oomless; oomless.SharedList([1]); print({'torch', 'numpy', 'rich', 'click'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
