"""Random datasets whose records have several referrers, and are changed through any of them. One line for each seed."""

import collections
import copy
import io
import random
import sys
import zlib

import torch
from torch.utils.data import DataLoader, Dataset

COUNT = 800


def make_aliases(kind, records):
    """Other ways to the records or their parts."""
    if kind == "lists in a dict":
        index = collections.defaultdict(list)
        for record in records:
            index[record["id"] // 2].append(record)
        return index
    if kind == "few":
        return records[:3]
    return {"dict": {r["id"]: r for r in records}, "list": records[::-1], "parts": [r["box"] for r in records]}[kind]


def box_in(container, number):
    """Reach a record's box through whatever container this is."""
    found = container[number % len(container)]
    found = found[0] if isinstance(found, list) and isinstance(found[0], dict) else found
    return found["box"] if isinstance(found, dict) else found


class Records(Dataset):
    def __init__(self, chance):
        common = [0.0] if chance.random() < 0.2 else None
        self.records = [{"id": n, "box": common or [float(n)], "tags": [n, n % 7, n % 3]} for n in range(COUNT)]
        self.routes, self.changes_through = ["records"], None

    def __len__(self):
        return 24

    def __getitem__(self, index):
        if self.changes_through:
            box_in(getattr(self, self.changes_through), index // 3)[0] += 1
        return sum(sum(box_in(getattr(self, route), index // 2)) for route in self.routes)


def change(chance, data, outside):
    container, number = chance.choice([*(getattr(data, route) for route in data.routes), *outside]), chance.randrange(9)
    action = chance.choice(["part", "part", "part", "grow", "replace", "link", "shuffle", "save", "copy"])
    if action == "part":
        box_in(container, number)[0] += 100
    elif action == "grow":
        box_in(container, number).append(1.0)
    elif action == "replace":
        data.records[number] = {"id": number, "box": [-1.0]}
    elif action == "link":
        data.records[number]["box"] = box_in(container, number + 1)
    elif action == "shuffle":
        chance.shuffle(data.records)
    elif action == "copy":
        data.records = copy.deepcopy(data.records)
    else:
        file = io.BytesIO()
        torch.save({"state": (1, [data.records])}, file)
        file.seek(0)
        data.records = torch.load(file)["state"][1][0]


def digest(seed, method):
    chance, outside, total = random.Random(seed), [], 0
    data = Records(chance)
    for epoch in range(3):
        if chance.random() < 0.5:
            alias = make_aliases(chance.choice(["lists in a dict", "dict", "list", "parts", "few"]), data.records)
            if chance.random() < 0.7:
                data.routes.append(f"index{epoch}")
                setattr(data, data.routes[-1], alias)
            else:
                outside.append(alias)
            del alias
        data.changes_through = chance.choice(data.routes) if chance.random() < 0.25 else None
        workers = {"num_workers": 1, "multiprocessing_context": method} if chance.random() < 0.7 else {}
        for batch in DataLoader(data, 8, **workers):
            total = zlib.crc32(repr(batch.tolist()).encode(), total)
        for _ in range(chance.randrange(4)):
            change(chance, data, outside)
    return total


if __name__ == "__main__":
    for seed in map(int, sys.argv[2:]):
        try:
            print("RESULT", seed, digest(seed, sys.argv[1]), flush=True)
        except Exception as error:
            print("RESULT", seed, "refused" if "share_datasets cannot" in str(error) else repr(error), flush=True)
