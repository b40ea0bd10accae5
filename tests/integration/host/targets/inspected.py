"""Prints what the probe makes of datasets of many kinds, beside their true sizes."""

import collections
import functools
import json
import random
import sys
import tracemalloc
from types import SimpleNamespace

import numpy
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset

from oomless.probe.observe.host.datasets import inspect_loader

COUNT = 20_000
Row = collections.namedtuple("Row", "name box")
TABLE = []


class Holder(Dataset):
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return 1

    def __getitem__(self, index):
        raise AssertionError("a sample was loaded")


class Global(Dataset):
    def __getitem__(self, index):
        return TABLE[index]


class Touchy(list):
    def __iter__(self, *_):
        raise AssertionError("the dataset's own code ran")

    __len__ = __getitem__ = __sizeof__ = __iter__


def names():
    return [f"images/{number:040d}.jpg" for number in range(COUNT * 2)]


def annotations():
    return [{"id": 1000 + n, "label": "cat", "box": [n + 0.5 for _ in range(4)]} for n in range(COUNT)]


def cyclic():
    dataset = Holder(None)
    dataset.data = [SimpleNamespace(owner=dataset, name=name) for name in names()]
    return dataset


def from_global():
    TABLE.extend(names())
    return Global()


CASES = {
    "dataset.data": lambda: Holder(annotations()),
    "dataset.dataset.datasets[0].data": lambda: Subset(ConcatDataset([Holder(names())]), [0]),
    "dataset.datasets[*].data": lambda: ConcatDataset([Holder(names()[:2000]) for _ in range(30)]),
    'dataset.data.splits["train"]': lambda: Holder(SimpleNamespace(splits={"train": dict(enumerate(names(), 300))})),
    "dataset.data[0]": lambda: Holder((numpy.array(names(), dtype=object),)),
    "dataset.data[1]": lambda: Holder([None, numpy.zeros((COUNT, 40))]),
    "dataset.data[2]": lambda: Holder([1, 2, [Row(name, (0.5 + len(name), 1.5)) for name in names()]]),
    "dataset.data.args[0]": lambda: Holder(functools.partial(max, Touchy(names()))),
    "dataset.data.data": lambda: Holder(cyclic()),
    "TABLE": from_global,
}

results = {}
for path, build in CASES.items():
    tracemalloc.start()
    dataset = build()
    true_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    before = random.getstate(), torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()
    parts, _ = inspect_loader(DataLoader(dataset))
    assert before == (random.getstate(), torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist())
    results[path] = [parts[0].path, parts[0].object_bytes + parts[0].buffer_bytes, true_bytes]
json.dump(results, sys.stdout)
