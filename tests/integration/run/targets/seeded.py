"""Seeded training on the host, which prints its weights, warns through a watched call and ends in an error."""

import hashlib
import random
import warnings

import torch
from torch.utils.data import DataLoader, Dataset


class Noisy(Dataset):
    def __len__(self):
        return 32

    def __getitem__(self, index):
        return torch.randn(8) * random.random() + index


torch.manual_seed(0)
random.seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
for workers in (0, 2):
    for batch in DataLoader(Noisy(), 4, shuffle=True, num_workers=workers):
        model(batch).square().mean().backward()
        optimizer.step()
print(hashlib.sha256(b"".join(weight.detach().numpy().tobytes() for weight in model.parameters())).hexdigest())
print("CUDA is open:", torch.cuda.is_initialized(), flush=True)


class Warns(torch.nn.Module):
    def _apply(self, *args):
        warnings.warn("about the line that called cpu()", stacklevel=4)


torch.nn.Sequential(Warns()).cpu()
torch.load("missing.pt")
