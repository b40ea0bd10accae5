"""A dataset whose config holds the model's CUDA parameters, read by a spawned worker."""

import hashlib
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Crops(Dataset):
    def __init__(self, config):
        self.config = config

    def __len__(self):
        return 9

    def __getitem__(self, index):
        weight = self.config["params"][0]
        assert weight.is_cuda and weight.device.index == 0
        if index == 8:
            return (weight * 2).cpu()[0]
        return torch.rand(weight.shape[1]) + self.config["mean"]


if __name__ == "__main__":
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1)).cuda()
    dataset = Crops({"params": list(model.parameters()), "mean": torch.ones(4)})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = [[0, 1, 2, 3], [4, 5, 6, 7], *([[8]] if "use" in sys.argv else [])]
    loader = iter(DataLoader(dataset, batch_sampler=batches, num_workers=1, multiprocessing_context="spawn"))
    seen = [next(loader), next(loader)]
    for batch in seen:
        model(batch.cuda()).square().mean().backward()
        optimizer.step()
    values = [each.tolist() for each in (*seen, *model.state_dict().values())]
    print("RESULT weights", hashlib.sha256(repr(values).encode()).hexdigest(), flush=True)
    list(loader)
