"""Each scenario runs out of a 2 GiB GPU in a way that is easy to explain wrongly."""

import argparse
import copy
import gc

import torch
from torch import nn
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("scenario")
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--amp", action="store_true")
args = parser.parse_args()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(*(nn.Sequential(nn.Linear(1024, 1024), nn.Tanh()) for _ in range(8)))

    def forward(self, rows):
        return self.body(rows.expand(*rows.shape[:-1], 1024))


class Fold:
    def __init__(self):
        with torch.device("cuda"):
            self.model = nn.Linear(4096, 8192)
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.handlers = [self.step]

    def step(self):
        self.model(torch.ones(1, 4096, device="cuda")).sum().backward()
        self.optimizer.step()


def train(batches):
    net = Net().cuda()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for batch in batches:
        net(batch.cuda()).sum().backward()
        optimizer.step()


def garbage():
    gc.disable()
    for _ in range(5):
        Fold().step()


def prefetched():
    def two_ahead(loader):
        waiting = []
        for batch in loader:
            waiting.append(batch)
            if len(waiting) > 2:
                yield waiting.pop(0)

    rows = [torch.ones(count, 1) for count in (900, 1000, 1100, 1200, 60_000, 1300, 1400, 1500)]
    train(two_ahead(DataLoader(rows, batch_size=None)))


def averaged():
    net = Net().cuda()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    batches = iter(DataLoader(torch.ones(64, 8000, 1), batch_size=8))
    first = next(batches).cuda()
    copy.deepcopy(net).eval().requires_grad_(False)
    net(first).sum().backward()
    optimizer.step()


def first_is_large():
    train(DataLoader([torch.ones(1, side, side, 1) for side in [256, *[32] * 9] * 10], batch_size=1))


def flags():
    train(DataLoader(torch.ones(64, 8000, 1), batch_size=args.batch_size))


def ignored_flag():
    train(DataLoader(torch.ones(64, 8000, 1), batch_size=8))


@torch.no_grad()
def inference():
    net = Net().cuda().eval()
    for batch in DataLoader(torch.ones(16, 25_000, 1), batch_size=8):
        net(batch.cuda())


def left_in_eval_mode():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(vocab_size=100, hidden_size=256, intermediate_size=4096, num_hidden_layers=6, use_cache=False)
    model = LlamaForCausalLM(config).cuda().eval()
    model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters())
    for ids in DataLoader(torch.ones(16, 2048, dtype=torch.long), batch_size=4):
        loss = model(ids.cuda(), labels=ids.cuda()).loss
        loss.backward()
        optimizer.step()


globals()[args.scenario]()
