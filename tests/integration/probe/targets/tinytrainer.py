"""A trainer whose loop shows neither its length nor when it validates."""

import torch


class Trainer:
    def __init__(self, model, steps, validate_every):
        self.model, self.optimizer = model, torch.optim.SGD(model.parameters(), lr=0.1)
        self.step, self.steps, self.validate_every = 0, steps, validate_every

    def tasks(self):
        while self.step < self.steps:
            self.step += 1
            yield [self.train] + [self.validate] * (self.step % self.validate_every == 0)

    def fit(self):
        for tasks in self.tasks():
            list(map(lambda task: task(), tasks))  # noqa: C417

    def train(self):
        self.model(torch.ones(4, 8, device="cuda")).sum().backward()
        self.optimizer.step()

    def validate(self):
        torch.empty(1 << 33, device="cuda")  # too much


if __name__ == "__main__":
    Trainer(torch.nn.Linear(8, 8).cuda(), steps=9_000_000, validate_every=5_000_000).fit()
