"""Training with DataLoaders, in the ways that scripts drive them."""

import argparse
import itertools
import os

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("scenario")
parser.add_argument("--samples", type=int, default=40_000)
parser.add_argument("--resume")
args = parser.parse_args()


class Sequences(Dataset):
    def __init__(self, samples, long_one=None):
        self.samples, self.long_one, self.length = samples, long_one, 16

    def __len__(self):
        return self.samples

    def __getitem__(self, index):
        return torch.ones(50_000 if index == self.long_one else self.length, 4)


def loader(dataset, **options):
    return DataLoader(dataset, 8, collate_fn=lambda samples: pad_sequence(samples, batch_first=True), **options)


torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
model = nn.Sequential(nn.Linear(4, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters())


def step(batch):
    optimizer.zero_grad()
    model(batch.cuda()).mean().backward()
    optimizer.step()


@torch.no_grad()
def validate(batches):
    model.eval()
    outputs = [model(batch.cuda())[:, 0].cpu() for batch in batches]
    model.train()
    return torch.cat(outputs)


def epochs():
    data, held_out = Sequences(args.samples), Sequences(args.samples // 4)
    held_out.length = 1024
    batches, validation = loader(data, shuffle=True, num_workers=1), loader(held_out)
    for epoch in range(6):
        data.length = 16 if epoch < 4 else 256
        for number, batch in enumerate(batches):
            step(batch)
            if number == len(batches) - 1:
                print("last batch of epoch", epoch, "length", batch.shape[1])
                validate(validation)
        torch.save({"model": model.state_dict(), "epoch": epoch}, "last.pt")


def rare_sample():
    torch.manual_seed(0)  # or the first batches might hold it
    for batch in loader(Sequences(5000, long_one=3777), shuffle=True):
        step(batch)


def bare_next():
    batches = iter(loader(Sequences(args.samples)))
    for _ in range(10):
        for _ in range(args.samples // 80):
            step(next(batches))
    print("finished")


def counts_predictions():
    for batch in loader(Sequences(args.samples)):
        step(batch)
    held_out = Sequences(1003)
    assert len(validate(loader(held_out))) == len(held_out)
    print("finished")


def unused_loader():
    validation = loader(Sequences(100))
    countdown = itertools.chain(range(40_000, -1, -1))
    for batch in loader(Sequences(args.samples * 10)):
        step(batch)
        if not next(countdown, 1):
            validate(validation)


def real_bug():
    for batch in loader(Sequences(800)):
        step(batch)
    raise KeyError("no such metric")


def resumable():
    first = 0
    if args.resume:
        checkpoint = torch.load(args.resume)
        model.load_state_dict(checkpoint["model"])
        first = checkpoint["epoch"] + 1
        print("resumed at epoch", first)
    for epoch in range(first, 4):
        for batch in loader(Sequences(args.samples)):
            step(batch)
        torch.save({"model": model.state_dict(), "epoch": epoch}, "last.pt")


def ranks():
    torch.distributed.init_process_group("nccl")
    parallel = nn.parallel.DistributedDataParallel(model)
    steps = 0
    for _ in range(3):
        for batch in loader(Sequences(args.samples, long_one=torch.distributed.get_rank() or None)):
            optimizer.zero_grad()
            parallel(batch[:, :64].cuda()).mean().backward()
            optimizer.step()
            steps += 1
            if steps % 7000 == 0:
                torch.distributed.barrier()
                print(f"barrier at {steps}\n", end="")
    torch.distributed.destroy_process_group()


globals()[args.scenario]()
