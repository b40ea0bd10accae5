"""A trainer that counts its steps in a tensor, which a rehearsal cannot follow by itself."""

import torch


class Trainer:
    def __init__(self, model, steps, validate_every):
        self.model, self.optimizer = model, torch.optim.SGD(model.parameters(), lr=0.1)
        self.step, self.steps, self.validate_every = torch.tensor(0), steps, validate_every

    def fit(self):
        while self.step < self.steps:
            self.model(torch.ones(4, 8, device="cuda")).sum().backward()
            self.optimizer.step()
            self.step += 1
            if self.step % self.validate_every == 0:  # hidden
                torch.empty(1 << 33, device="cuda")  # too much


if __name__ == "__main__":
    Trainer(torch.nn.Linear(8, 8).cuda(), steps=9_000_000, validate_every=5_000_000).fit()
