"""Each scenario runs out of a 2 GiB GPU for one reason. With `near`, it does almost the same and is healthy."""

import subprocess
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

MIB = 1 << 20
NEAR = "near" in sys.argv
WIDTH = 1024  # so that 256 rows of activations take 1 MiB


class Rows(Dataset):
    def __init__(self, *rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return torch.ones(self.rows[index], 1)


def build(norm=False):
    layers = [nn.Linear(1, WIDTH), *([nn.BatchNorm1d(WIDTH)] if norm else [])]
    for _ in range(8):
        layers += [nn.Linear(WIDTH, WIDTH), nn.Tanh()]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, 1)).cuda()
    return model, torch.optim.SGD(model.parameters(), lr=0.1)


def batches(*rows):
    return DataLoader(Rows(*rows), batch_size=None)


def step(model, optimizer, batch):
    optimizer.zero_grad()
    model(batch.cuda()).sum().backward()  # the step
    optimizer.step()


def train(*rows, norm=False):
    model, optimizer = build(norm)
    for batch in batches(*rows):
        step(model, optimizer, batch)
    return model


def too_large():
    train(*[20_000 if NEAR else 60_000] * 3, norm=True)


def weights_too_large():
    nn.Sequential(*[nn.Linear(4096, 4096, device="cuda") for _ in range(10 if NEAR else 40)])


def single_huge_request():
    points = torch.ones(1000 if NEAR else 100_000, device="cuda")
    (points[:, None] - points).abs().sum()  # the broadcast


def large_sample():
    train(1000, 1100, 900, 1000, 20_000 if NEAR else 60_000, 1000)


def fragmentation():
    torch.empty(1400 * MIB, dtype=torch.uint8, device="cuda")
    pieces = [torch.empty(20 * MIB, dtype=torch.uint8, device="cuda") for _ in range(70)]
    del pieces[:: 1 if NEAR else 2]
    torch.empty(500 * MIB, dtype=torch.uint8, device="cuda")  # in one piece


def fits_by_luck():
    """A small tensor pins a large block, and the next block takes all but 8 MiB of the rest."""
    torch.empty(700 * MIB, dtype=torch.uint8, device="cuda")
    kept = [torch.empty(size * MIB, dtype=torch.uint8, device="cuda") for size in (20, 940)]
    print(len(kept))


def other_process():
    holding = (
        f"import torch; x = torch.empty({1 if NEAR else 900} << 20, dtype=torch.uint8, device='cuda'); print(); input()"
    )
    with subprocess.Popen([sys.executable, "-uc", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        try:
            train(12_000, 12_000)
        finally:
            other.communicate(b"\n")


def optimizer_state():
    model = nn.Sequential(*[nn.Linear(4096, 4096, device="cuda") for _ in range(8)])
    optimizer = (torch.optim.SGD if NEAR else torch.optim.Adam)(model.parameters(), lr=0.1)
    for _ in range(2):
        model(torch.ones(1, 4096, device="cuda")).sum().backward()
        optimizer.step()  # the update


def checkpoint_load():
    model, optimizer = build()
    torch.save({"average": [torch.ones(10 * MIB, device="cuda") for _ in range(4)]}, "state.pt")
    state = torch.load("state.pt", map_location="cpu" if NEAR else None)  # the load
    for batch in batches(34_500, 34_500):
        step(model, optimizer, batch)
    print(len(state))


def validation():
    model = train(1000, 1000).eval()
    with torch.no_grad():
        for batch in batches(*[20_000 if NEAR else 250_000] * 2):
            model(batch.cuda())  # the large validation


def eval_keeps_graph():
    model = train(1000, 1000).eval()
    with torch.set_grad_enabled(not NEAR):
        for batch in batches(30_000, 30_000, 30_000):
            scores = model.forward(batch.cuda())  # the unused graph
            print(scores.shape)


def gradients_in_validation():
    model = train(1000, 1000).eval()
    for batch in batches(*[20_000 if NEAR else 60_000] * 2):
        inputs = batch.cuda().requires_grad_()
        torch.autograd.grad(model(inputs).sum(), inputs)


class Logger:
    def __init__(self):
        self.history = []

    def run(self):
        model, optimizer = build()
        for batch in batches(*[1000] * 80):
            step(model, optimizer, batch)
            penalty = model(batch.cuda()).sum()
            self.history.append(penalty.item() if NEAR else penalty)  # the leak


def growing_memory():
    Logger().run()


def swallowed_oom():
    model, optimizer = build()
    for batch in batches(1000, 1000, 60_000, 1000):
        try:
            step(model, optimizer, batch)
            continue
        except RuntimeError:  # the first catch
            pass
        for part in batch.chunk(4) if NEAR else []:
            step(model, optimizer, part)


def swallowed_without_loader():
    model, optimizer = build()
    if NEAR:
        rows = 240_000
        while True:
            try:
                step(model, optimizer, torch.ones(rows, 1))
                break
            except torch.cuda.OutOfMemoryError:
                rows //= 2
    for rows in (1000, 1000, 1000 if NEAR else 60_000, 1000):
        try:
            step(model, optimizer, torch.ones(rows, 1))
        except RuntimeError as error:  # the other catch
            print(error)


def wide_step(rows, penalty=False):
    """Forward takes 2 MiB for each row at its peak, and backward 3."""
    weight = torch.ones(1, 1 << 18, device="cuda", requires_grad=True)
    loss = (torch.ones(rows, 1, device="cuda") @ weight).relu().mean()
    if penalty:
        torch.autograd.grad(loss, weight, retain_graph=True)  # the penalty
    loss.backward()


def swallowed_in_backward():
    for batch in batches(8, 8, 8 if NEAR else 600, 8):
        try:
            wide_step(len(batch))
        except torch.cuda.OutOfMemoryError:  # the catch around backward
            print("dropped a batch")


def in_a_gradient_penalty():
    for batch in batches(*[8 if NEAR else 600] * 2):
        wide_step(len(batch), penalty=True)


def memory_fraction():
    torch.cuda.set_per_process_memory_fraction(0.7 if NEAR else 0.2)  # the cap
    train(20_000, 20_000)


def without_observer():
    """As on torch 1.12."""
    del torch._C._cuda_attach_out_of_memory_observer
    swallowed_oom()


for scenario in sys.argv[1].split(","):
    globals()[scenario]()
    torch.cuda.empty_cache()
