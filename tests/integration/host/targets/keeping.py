"""Trains and validates, and keeps something from each batch."""

import argparse
import collections
import resource
import time

import torch
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __init__(self, count, width):
        self.count, self.width = count, width

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.ones(self.width), index


def train(args, weight, history):
    loader = DataLoader(Rows(args.steps * 4, args.width), 4, num_workers=args.workers)
    for rows, labels in loader:  # the training loop
        (rows @ weight).sum().backward()
        time.sleep(args.milliseconds / 1000)
        if args.keep == "labels":
            history.append(labels)
        elif args.keep == "cloned-labels":
            history.append(labels.clone())
        elif args.keep in ("rows", "last-rows", "trimmed-rows"):
            history.append(rows + 1)
        if args.keep == "trimmed-rows":
            del history[:-60]


@torch.no_grad()
def validate(loader):
    predictions = []
    for rows, _ in loader:  # the validation loop
        predictions.append(rows * 2)
    return len(predictions)


def main(args):
    if args.descriptors:
        resource.setrlimit(resource.RLIMIT_NOFILE, (args.descriptors, args.descriptors))
    weight = torch.zeros(args.width, requires_grad=True)
    history = collections.deque(maxlen=50) if args.keep == "last-rows" else []
    validation = DataLoader(Rows(args.validation * 4, args.width), 4) if args.validation else None
    for _ in range(args.epochs):
        train(args, weight, history)
        if validation:
            validate(validation)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--keep")
    numbers = {"steps": 1000, "epochs": 1, "width": 16, "workers": 2, "descriptors": 0, "validation": 0}
    for name, default in {**numbers, "milliseconds": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    main(parser.parse_args())
