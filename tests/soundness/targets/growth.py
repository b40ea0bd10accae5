"""Loops that keep GPU memory, for good or for a while. Each item is 64 KiB."""

import collections
import itertools
import sys

import torch
from torch import nn

model = nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
wide = torch.zeros(1 << 22, device="cuda", requires_grad=True)
STEPS = 300_000


def step():
    model(torch.ones(8, device="cuda")).sum().backward()
    optimizer.step()


def item():
    return torch.empty(1 << 14, device="cuda")


def in_a_list():
    kept = []
    for number in itertools.count():
        step()
        kept.append({"step": number, "output": item()})
        if number == STEPS:
            break


def several_items_a_step():
    kept = []
    for _ in range(STEPS):
        step()
        output = item()
        for _ in range(7):
            kept.append(output.detach())


def in_a_dict():
    kept = {}
    for number in range(STEPS):
        step()
        kept[number] = item()


def in_a_dict_now_and_then():
    kept = {}
    for number in range(STEPS):
        step()
        if number % 1000 == 999:
            kept[number] = torch.empty(1000 << 14, device="cuda")


def accumulate(number, every):
    """The gradients, which come and go, are far larger than an item."""
    model(torch.ones(8, device="cuda")).sum().add(wide[0]).backward()
    if number % every == every - 1:
        optimizer.step()
        wide.grad = None


def in_a_dict_while_accumulating():
    kept = {}
    for epoch in range(STEPS // 6000):
        for number in range(6000):
            accumulate(number, 3)
            kept[6000 * epoch + number] = torch.empty((1 << 14) // 3, device="cuda")


def uneven_batches(count):
    """Their sizes differ by far more than an item, and each has the indices of its samples."""

    def pad(rows):
        return torch.tensor(rows), torch.zeros(max(row * 7919 % 200 for row in rows) + 1 << 12)

    return torch.utils.data.DataLoader(range(4 * count), batch_size=4, collate_fn=pad)


def now_and_then_among_uneven_batches():
    kept, loader, number = {}, uneven_batches(2000), 0
    for _ in range(400):
        for _, batch in loader:
            batch = batch.cuda()
            accumulate(number, 4)
            number += 1
            if number % 50 == 0:
                kept[number] = torch.empty(50 << 12, device="cuda")


def for_each_sample():
    kept, loader = {}, uneven_batches(3000)
    for _ in range(50):
        for indices, _ in loader:
            step()
            for index in indices.tolist():
                kept[index] = item()


def for_an_epoch_while_accumulating():
    for _ in range(50):
        kept = {}
        for number in range(16_000):
            accumulate(number, 16)
            kept[number] = item()


def over_epochs():
    kept = {}
    for epoch in range(STEPS // 100):
        for _ in range(100):
            step()
        kept[epoch] = torch.empty(100 << 14, device="cuda")


@torch.no_grad()
def joined_after_validation():
    outputs = []
    for _ in range(20_000):
        model(torch.ones(8, device="cuda"))
        outputs.append(item())
    torch.cat(outputs)  # joined


def bounded():
    """Each buffer fills to 600 MiB at most, and is dropped before the next."""
    for trim in (lambda kept: kept.pop(0), list.clear, lambda kept: kept.__delitem__(slice(0, 100))):
        kept = []
        for _ in range(STEPS):
            step()
            kept.append(item())
            if len(kept) > 9000:
                trim(kept)
    kept = collections.deque(maxlen=9000)
    for _ in range(STEPS):
        step()
        kept.append(item())
    print("deque", len(kept))
    kept = []
    for _ in range(STEPS):
        step()
        kept.append(item())
        kept = kept[-9000:]
    print("slice", len(kept))
    kept = []
    for _ in range(STEPS):
        step()
        kept.append(item())
        del kept[:-9000]
    print("del", len(kept))


def many_of_one_size():
    kept = []
    for _ in range(int(sys.argv[2])):
        step()
        kept.append(torch.empty(int(sys.argv[3]) << 8, device="cuda"))


def on_the_host_now_and_then():
    samples = []
    for number in range(STEPS):
        step()
        if number % 100 == 99:
            samples.append(torch.ones(1 << 20))


def ring():
    kept = {}
    for number in range(STEPS):
        step()
        kept[number % 9000] = item()


globals()[sys.argv[1]]()
