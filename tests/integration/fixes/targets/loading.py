"""Trains on datasets that hold large containers, and prints a digest of each one's batches, weights and buffers.

Usage: loading.py START_METHOD SCENARIO... An exception ends only its own scenario, and is printed in its place.
"""

import collections
import copy
import hashlib
import json
import pickle
import random
import resource
import sys
import types

import torch
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset

COUNT = 1500


def records():
    return [{"id": i, "box": [i / COUNT, 1.0], "name": f"{i}.jpg"} for i in range(COUNT)]


class Boxes(Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return 48

    def __getitem__(self, index):
        assert isinstance(self.rows, list)
        return torch.tensor(self.box(index)) + random.random()

    def box(self, index):
        return self.rows[index]["box"]


class Drifting(Boxes):
    def box(self, index):
        self.rows[index % 40]["box"][0] += 1
        return super().box(index % 40)


class Indexed(Boxes):
    """Like COCO's index, where several containers hold the same annotations."""

    def __init__(self, rows, drifts=False):
        super().__init__(rows)
        self.drifts = drifts
        self.index = types.SimpleNamespace(by_name={row["name"]: row for row in rows})
        self.sizes = collections.defaultdict(list, {i: [i, i + 0.5] for i in range(1, COUNT)})

    def box(self, index):
        if self.drifts:
            self.rows[index]["box"][0] += 1
        return [self.index.by_name[f"{index}.jpg"]["box"][0], len(self.sizes[index])]


def train(dataset, between=lambda: None, epochs=1, workers=1):
    model = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
    context = sys.argv[1] if workers else None
    loader = DataLoader(dataset, 8, shuffle=True, num_workers=workers, multiprocessing_context=context)
    seen = []
    for _ in range(epochs):
        for batch in loader:
            model(batch).square().mean().backward()
            for weight in model.parameters():
                weight.data -= 0.001 * weight.grad.sign()
            seen.append(batch.tolist())
        seen.append(between())
    return [seen, [each.tolist() for each in model.state_dict().values()]]


def wrapped():
    parts = [Boxes(records()), Drifting(records()), Indexed(records())]
    return train(Subset(ConcatDataset(parts), range(144)))


def item_changed():
    return train(Drifting(records()), epochs=2, workers=0)


def shuffled():
    dataset = Boxes(records())
    return train(dataset, lambda: random.shuffle(dataset.rows), epochs=3)


def parts_changed_later():
    dataset = Boxes(records())

    def double():
        for box in [row["box"] for row in dataset.rows]:
            box[0] *= 2

    return train(dataset, double, epochs=2)


def changed_through_alias():
    rows = records()
    return train(Boxes(rows), rows.reverse, epochs=2)


def changed_through_global():
    global ROWS
    ROWS = records()
    return train(Boxes(ROWS), lambda: ROWS.reverse(), epochs=2)


def used_as_a_list():
    dataset = Boxes(records())

    def use():
        rows = dataset.rows
        saved = pickle.dumps(rows)
        assert b"oomless" not in saved and type(copy.deepcopy(rows)) is list
        return [pickle.loads(saved)[7], rows[-2:], [1, *rows][1], (rows + rows)[-1], rows == records(), rows.count(1)]

    return train(dataset, use)


def foreign_items():
    return train(Boxes([{**row, "tags": {"a"}} for row in records()]))


def aliased_item_changed():
    return train(Indexed(records(), drifts=True))


def many_descriptors():
    """Batches that are kept hold a descriptor each."""
    kept = list(DataLoader(range(200), num_workers=1))
    return [len(kept), train(Boxes(records()[:48]))]


if __name__ == "__main__":
    print("LIMIT", resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    for scenario in sys.argv[2:]:
        torch.manual_seed(0)
        random.seed(0)
        try:
            print(
                "RESULT", scenario, hashlib.sha256(json.dumps(globals()[scenario]()).encode()).hexdigest(), flush=True
            )
        except RuntimeError as error:
            print("RESULT", scenario, "raised", " ".join(str(error).split()), flush=True)
