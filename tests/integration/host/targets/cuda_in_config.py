"""The dataset's config holds the model's parameters."""

import sys
from types import SimpleNamespace

import torch
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __init__(self, config):
        self.config = config

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.ones(self.config.width)


if __name__ == "__main__":
    model = torch.nn.Linear(8, 8).cuda()
    config = SimpleNamespace(width=8, solver={"rate": 0.1, "weights": list(model.parameters())})
    for batch in DataLoader(Samples(config), 2, num_workers=2, multiprocessing_context=sys.argv[1]):
        model(batch.cuda()).sum().backward()
    torch.cuda.synchronize()
