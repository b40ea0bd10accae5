"""Training loops that end in different ways. The arguments choose which run, in order."""

import math
import sys

import torch
from torch import nn

model = nn.Linear(256, 32).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs, labels = torch.rand(64, 256).cuda(), torch.randint(32, (64,)).cuda()


class EarlyStopping:
    def __init__(self):
        self.best, self.waited = math.inf, 0

    def __call__(self, score):
        self.waited = 0 if score < self.best else self.waited + 1
        self.best = min(self.best, score)


def step(count=0):
    loss = nn.functional.cross_entropy(model(inputs), labels)
    loss.backward()
    optimizer.step()
    return loss.item(), count + 1


def accuracy():
    return (model(inputs).argmax(1) == labels).float().mean().item()


def healthy():
    stopper, best, count = EarlyStopping(), 0, 0
    while True:
        loss, count = step(count)
        print(f"loss {loss:.3f}")
        assert loss < 10
        if not math.isfinite(loss):
            sys.exit("diverged")
        stopper(loss)
        if stopper.waited > 2:
            break
        if accuracy() > best:
            best = accuracy()
            print("a new best")
        if count == 30 or loss < 1e-6:
            break
    for _ in range(9):
        loss, count = step(count)
        if count > 33:
            break
    print("kept", inputs[model(inputs)[:, 0] > 0.5].shape[1])


def patience():
    stopper = EarlyStopping()
    for _ in range(20):
        step()
        stopper(model(inputs).mean().item())
        if stopper.waited > 2:
            print("no progress")
            break  # out of patience


def counted_patience():
    """It compares predictions with a number, as generation does with its end token."""
    best = waited = 0
    for _ in range(20):
        step()
        found = (model(inputs).argmax(1).cpu() == 1).sum().item()
        if found > best:
            best = found
        else:
            waited += 1
        if waited == 3:
            break  # waited too long


def goal():
    for _ in range(20):
        if step()[0] < 100: break  # fmt: skip  # noqa: E701


def converge():
    while accuracy() < 0.05:
        step()


def give_up():
    score = accuracy()
    if score < 0.9:
        sys.exit(3)


def asserts():
    loss, _ = step()
    assert loss > 50


def sparse():
    table = nn.Embedding(10, 4, sparse=True).cuda()
    table(labels % 10).sum().backward()
    step()


for name in sys.argv[1:]:
    globals()[name]()
