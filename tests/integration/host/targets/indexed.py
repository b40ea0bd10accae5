"""Trains on a wrapped dataset whose index is a list of dicts or an array, and which may cache what it loads."""

import argparse
import time

import numpy
import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset


class Boxes(Dataset):
    def __init__(self, args):
        rows = numpy.arange(args.samples * 4.0).reshape(-1, 4)
        self.index = rows if args.index == "array" else [{"box": box} for box in rows.tolist()]
        self.cache = {} if args.cache else None

    def __len__(self):
        return len(self.index)

    def __getitem__(self, number):
        row = self.index[number]
        if self.cache is not None:
            self.cache[number] = b"x" * (4000 + number % 2)
        return [value % 7 for value in (row["box"] if isinstance(row, dict) else row)]


def main(args):
    dataset = Subset(ConcatDataset([Boxes(args)]), range(args.samples))
    loader = DataLoader(dataset, 500, shuffle=True, num_workers=4, collate_fn=torch.Tensor)
    weight = torch.zeros(4, requires_grad=True)
    for step, batch in enumerate(loader, 1):
        (batch @ weight).sum().backward()
        if args.pause and step == len(loader):
            time.sleep(3)  # as an epoch of real length would let it be sampled at its fullest


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--index", default="list")
    parser.add_argument("--samples", type=int, default=500_000)
    parser.add_argument("--cache", action="store_true")
    parser.add_argument("--pause", action="store_true")
    main(parser.parse_args())
