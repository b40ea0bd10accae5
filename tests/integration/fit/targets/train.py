"""A small trainer with a switch for each way to run out of a 2 GiB GPU. A sample saves 1 MiB in each of its layers."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

WIDTH = 256

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--ignore", choices=["batch", "accumulate"])
parser.add_argument("--validation-batch", type=int, default=0, help="validate, with no no_grad")
parser.add_argument("--weights", type=int, default=0, help="MiB of further parameters")
parser.add_argument("--ballast", type=int, default=0, help="MiB that lie on the GPU")
parser.add_argument("--long", type=int, default=1, help="how many times longer one sample is")
parser.add_argument("--batch-norm", action="store_true")
parser.add_argument("--resume", action="store_true")
args = parser.parse_args()


class Sequences(Dataset):
    def __len__(self):
        return 2048

    def __getitem__(self, index):
        return torch.zeros(1024 * (args.long if index == 1500 else 1), 1)


def pad(samples):
    return nn.utils.rnn.pad_sequence(samples, batch_first=True).flatten(0, 1)


def validate(model):
    model.eval()
    for inputs in DataLoader(range(4 * args.validation_batch), args.validation_batch):
        outputs = model(torch.zeros(len(inputs) * 1024, 1, device="cuda"))
    model.train()
    return outputs.shape


layers = [nn.Linear(1, WIDTH), *([nn.BatchNorm1d(WIDTH)] if args.batch_norm else [])]
for _ in range(16):
    layers += [nn.Linear(WIDTH, WIDTH), nn.ReLU()]
model = nn.Sequential(*layers, nn.Linear(WIDTH, 1)).cuda()
model.extra = nn.Parameter(torch.empty(args.weights << 18, device="cuda"))
ballast = torch.empty(args.ballast << 18, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
if args.resume:
    checkpoint = torch.load("last.pt")
    model.load_state_dict(checkpoint)

loader = DataLoader(Sequences(), 12 if args.ignore == "batch" else args.batch, collate_fn=pad)
accumulate = 1 if args.ignore == "accumulate" else args.accumulate
for step, inputs in enumerate(loader, 1):
    model(inputs.cuda()).mean().backward()
    if step % accumulate == 0:
        optimizer.step()
        optimizer.zero_grad()
if args.validation_batch:
    validate(model)
torch.save(model.state_dict(), "last.pt")
