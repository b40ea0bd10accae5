"""Trains while something that no variable leads to keeps ever more."""

import itertools
import sys

import torch
from torch.utils.data import DataLoader

weight = torch.ones(1, requires_grad=True)
pictures = DataLoader(range(100_000), batch_size=None, collate_fn=lambda _: torch.ones(512, 512))
if sys.argv[1] == "cycle":
    for _, picture in zip(range(100_000), itertools.cycle(pictures), strict=False):  # the cycle
        (picture * weight).sum().backward()
else:
    from matplotlib import pyplot

    for picture in pictures:
        (picture * weight).sum().backward()
        pyplot.figure().figimage(picture.numpy())  # the figure
