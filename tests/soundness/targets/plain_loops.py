"""Loops without a DataLoader. Each scenario hides a larger allocation somewhere late, and prints when it gets there."""

import itertools
import random
import sys
import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256)).cuda()
optimizer = torch.optim.Adam(model.parameters())


def step(rows=64):
    optimizer.zero_grad()
    loss = model(torch.ones(rows, 256, device="cuda")).sum()
    loss.backward()
    optimizer.step()
    return loss


def reached(what):
    torch.empty(1 << 20, device="cuda")
    print("reached", what)


def loop_variable():
    for number in range(1, 500_000):
        step()
        if number % 100_000 == 0:
            reached("loop variable")
        if number == 600_000:
            reached("beyond the end")
    reached("after the loop")


def nested_branches():
    for number in range(1, 500_000):
        step()
        if number % 1000 == 0:
            print("logged")
            if number % 200_000 == 0:
                reached("nested branch")


def maybe_validate(number):
    if number % 200_000 == 0:  # behind a call
        reached("called branch")


def branch_behind_a_call():
    for number in range(1, 500_000):
        step()
        if number % 1000 == 0:
            maybe_validate(number)


def random_scale():
    rows = 64
    for number in range(1, 500_000):
        step(rows)
        if number % 500 == 0:
            rows = random.randint(1, 9999)
            print("scale", rows)


def loop_over_parameters():
    """An update by hand, whose last parameter is the large one."""
    weights = [torch.ones(8, device="cuda") for _ in range(300)] + [torch.ones(1 << 20, device="cuda")]
    for _ in range(1000):
        step()
        averages = {}
        for index, weight in enumerate(weights):
            averages[index] = sum((weight + shift) ** 2 for shift in range(5))
    print("averaged", len(averages))


class Trainer:
    def __init__(self):
        self.done = 0

    def after_step(self):
        self.done += 1
        due = self.done > 700_000 and self.done % 300_000 == 0
        if due:
            reached(f"attribute {self.done}")

    def train(self):
        while self.done < 1_000_000:
            step()
            self.after_step()
        reached("after the while loop")


def across_epochs():
    steps = 0
    for epoch in range(8):
        for _ in range(100_000):
            step()
            steps += 1
            if steps % 450_000 == 0:
                reached(f"step {steps} in epoch {epoch}")
            if steps == 900_000:
                reached("beyond the end")


def epochs_until_a_break():
    epoch = steps = 0
    while True:
        for _ in range(100):
            step()
            steps += 1
            if steps % 400_000 == 0:
                reached("late step of a while loop")
        epoch += 1
        if epoch > 5000:
            break


def many_epochs():
    for epoch in range(100_000):
        for _ in range(70):
            step()
        if epoch in (77_777,):
            reached("milestone")
        if epoch + 1 == 100_000:
            reached("last epoch")


def a_billion_steps():
    for number in range(1_000_000_000):
        step()
        if number % 10_000 == 0 and number / 1e9 > 0.75:
            reached("late step of a billion")


def endless_with_break():
    for number in itertools.count():
        step()
        if number >= 300_000:
            break
    reached("after the break")


def list_of_batches():
    batches = [torch.ones(4096 if index == 3210 else 8, 1) for index in range(5000)]
    for batch in batches:
        step(len(batch))
        print("rows", len(batch))


def reachable():
    loop_variable()
    nested_branches()
    random_scale()
    loop_over_parameters()
    Trainer().train()
    across_epochs()
    endless_with_break()
    list_of_batches()
    epochs_until_a_break()
    many_epochs()
    a_billion_steps()
    branch_behind_a_call()
    by_the_clock()
    sizes_that_happen_to_rise()


def by_the_clock():
    start = time.time()
    for _ in range(1_000_000):
        step()
        if time.time() - start > 3600:  # hourly
            reached("an hour")


def hourly_until(items):
    start = time.time()
    for _ in items:
        step()
        if time.time() - start > 3600:
            torch.empty(1 << 40, device="cuda")


def hourly_for_ever():
    hourly_until(itertools.count())


def hourly_while_there_is_data():
    hourly_until(iter(lambda: "row", None))


def size_from_a_learning_rate():
    decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: 1.0 if done < 390_000 else 0.1)
    for _ in range(480_000):
        torch.empty(1 << 40 if decay.get_last_lr()[0] < optimizer.defaults["lr"] / 2 else 1, device="cuda")
        step()
        decay.step()


def never_ends():
    while True:
        step()


def fails_after_the_loop():
    for _ in range(3):
        for _ in range(10_000):
            step()
    torch.empty(1 << 40, device="cuda")


def sizes_that_happen_to_rise():
    for number in range(100_000):
        boxes = 5 + number * number
        if boxes == 0:
            reached("no boxes")
        step()


globals()[sys.argv[1]]()
