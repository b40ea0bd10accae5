"""A small language model on random tokens, whose batch is too large for a T4. docs/tutorial.md makes it fit."""

import argparse

import torch
from torch import nn

VOCABULARY, WIDTH, LENGTH = 256, 1024, 1024


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.mix, self.project = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        query, key, value = self.mix(self.norms[0](x)).unflatten(2, (3, 16, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.feed(self.norms[1](x))


def main(args):
    with torch.device("cuda"):
        model = nn.Sequential(
            nn.Embedding(VOCABULARY, WIDTH), *(Block() for _ in range(6)), nn.Linear(WIDTH, VOCABULARY)
        )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    for step in range(1, args.steps + 1):
        tokens = torch.randint(VOCABULARY, (args.batch_size, LENGTH + 1), device="cuda")
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step} loss {loss.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a small language model on random tokens.")
    parser.add_argument("--batch-size", type=int, default=48)
    parser.add_argument("--steps", type=int, default=20_000)
    main(parser.parse_args())
