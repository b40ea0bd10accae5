"""Trains for longer than any rehearsal could follow, and then makes the mistake that the argument names."""

import sys

import torch


class Summary:
    def finish(self):
        self.best = 1


weight = torch.ones(8, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
for _ in range(int(sys.argv[2])):
    weight.sum().backward()
    optimizer.step()
print("trained")
if sys.argv[1] == "misspelt":
    print(Summary().bets)
print(Summary().best)
