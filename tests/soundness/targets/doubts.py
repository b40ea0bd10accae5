"""Branches that a rehearsal never takes, and sizes that it cannot foresee. Those marked `gap` may allocate."""

import argparse
import copy
import io
import itertools
import json
import logging
import math
import os
import random
import sys
import time
import zlib

import torch
from torch import nn

model = nn.Linear(64, 64).cuda()
optimizer = torch.optim.Adam(model.parameters())
args = argparse.Namespace(distil=False, mixup=0.0, teacher=None)
log = logging.getLogger(__name__)


def step(rows=8):
    optimizer.zero_grad()
    loss = model(torch.ones(rows, 64, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
    return loss


def log_images():
    print(model(torch.ones(1 << 16, 64, device="cuda")).shape)


def heavy_sounding_evaluation(number, loss):
    os.makedirs("runs", exist_ok=True)
    with open("runs/notes.json", "w") as file:
        json.dump({"step": number, "loss": loss.item()}, file)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "runs/last.pt")


class Stopper:
    def __init__(self):
        self.bad, self.should_stop = 0, False

    def look(self, value):
        if value > 1e30:
            self.bad += 1
        if self.bad > 5:
            self.should_stop = True


def harmless():
    stopper, saved_at = Stopper(), time.time()
    for number in range(100_000):
        loss = step()
        if not torch.isfinite(loss):
            log.warning("Skipped step %d", number)
            optimizer.zero_grad()
            continue
        if math.isnan(loss.item()):
            raise RuntimeError("diverged")
        if loss.item() > 1e30:
            heavy_sounding_evaluation(number, loss)
            sys.exit(1)
        if time.time() - saved_at > 7200:
            heavy_sounding_evaluation(number, loss)
            saved_at = time.time()
        if args.distil and loss < 1e-30:
            log_images()
        if args.teacher is not None:
            log_images()
        if random.random() < args.mixup:
            log_images()
        if number == 200_000:
            log_images()
        stopper.look(loss.item())
        if stopper.should_stop:
            break


def is_good(value):
    if value < -1:  # noqa: SIM103
        return True
    return False


def early_return(value):
    if value > -1:  # gap: what follows it
        return
    log_images()


def maybe(condition):
    if condition:  # gap: for one of two callers
        log_images()


def harmful():
    rows, is_due, counter, best = 8, False, torch.tensor(0), None
    commands = io.StringIO(" " * 90_000 + "!")
    for number in range(100_000):
        loss = step(rows).item()
        counter += 1
        if loss < -1:  # gap: a harmless name
            log_images()
        if loss < -2:  # gap: a copy
            best = copy.deepcopy(model)
        if loss < -3:  # gap: a size
            rows = 1 << 20
        if loss < -4:  # gap: unfreezing
            model.weight.requires_grad = True
        if loss < -5:
            is_due = True
        if is_due:  # gap: through a flag
            log_images()
        if is_good(loss):  # gap: through a result
            log_images()
        if counter % 70_000 == 0:  # gap: a counter that cannot be set
            log_images()
        if zlib.crc32(str(number).encode()) == 7:  # gap: no formula
            log_images()
        while loss < -6:  # gap: a loop that is never entered
            log_images()
        if commands.read(1) == "!":  # gap: an object with state of its own
            log_images()
        early_return(loss)
        maybe(loss > -1 and number < 3)
        maybe(loss < -1)
    return best


def unreadable_size():
    sizes = itertools.chain([8] * 90_000, itertools.repeat(1 << 30))
    for _ in range(100_000):
        size = next(sizes)
        torch.empty(size, device="cuda")  # gap: a size with no formula
        step()
    count = torch.zeros((), dtype=torch.long)
    for _ in range(100_000):
        count += 1
        size = 8 + int(count) // 50_000
        torch.empty(size, device="cuda")  # gap: a size from a counter that cannot be set
        step()


def size_from_a_schedule():
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: 1e9 if 30_000 < done < 31_000 else 1)
    for _ in range(100_000):
        torch.ones(int(optimizer.param_groups[0]["lr"] * 1000), device="cuda")  # gap: the rate has no formula
        step()
        schedule.step()


def idle_optimizer():
    critic = nn.Linear(8, 8).cuda()
    return torch.optim.Adam(critic.parameters())  # gap: never stepped


for name in sys.argv[1:]:
    globals()[name]()
