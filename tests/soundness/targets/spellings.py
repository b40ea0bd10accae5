"""Long loops, spelled in many ways. Each prints the branches that it took, its largest size and its final counters.

With the argument `dry` it trains nothing, and so can be run in full to give what a rehearsal must print.
"""

# ruff: noqa: B007, SIM113
import bisect
import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import random
import sys
import types

import numpy as np
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm, trange

DRY, STEPS = sys.argv[1] == "dry", 60_000
model = torch.nn.Linear(4, 4, device="cpu" if DRY else "cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
spellings, taken, largest = [], set(), torch.zeros((), dtype=torch.long)


def spelling(function):
    spellings.append(function)
    return function


def train(size=1):
    """Tensors keep the score, since a forecast would follow a Python number and so vouch for itself."""
    if size != 1:
        largest.clamp_(min=size)
    if not DRY:
        model(torch.ones(size, 4, device="cuda")).sum().backward()
        optimizer.step()


def loader(batches):
    return range(batches) if DRY else DataLoader(range(batches), batch_size=None)


@spelling
def one_line_branch():
    for step in range(STEPS):
        train()
        if step == 41_234: taken.add("late")  # noqa: E701 # fmt: skip
    return step


@spelling
def one_line_loops():
    def mark(step, offset):
        if step + offset == 52_000:
            taken.add(f"offset {offset}")

    calls = 0
    for step in range(STEPS):
        train()
        for offset in [1, 500]: mark(step, offset)  # noqa: E701 # fmt: skip
        for _ in range(3): calls += 1  # noqa: E701 # fmt: skip
    return calls


@spelling
def semicolons():
    step = seen = 0
    while step < STEPS:
        train(); step += 1; seen += 8  # noqa: E702 # fmt: skip
        if seen > 400_000 and not step % 777:
            taken.add("late")
    return step, seen


@spelling
def enumerate_from_one():
    for epoch in range(30):
        for number, _ in enumerate(loader(2000), 1):
            train()
            if epoch * 2000 + number == 51_001:
                taken.add(f"epoch {epoch}, batch {number}")
    return epoch, number


@spelling
def count_and_break():
    for step in itertools.count(5):
        train(2 + step // 10_000)
        if step >= STEPS:
            break
    return step


@spelling
def slice_of_a_cycle():
    for step, _ in enumerate(itertools.islice(itertools.cycle(loader(7)), STEPS)):
        train()
        if step == STEPS - 2:
            taken.add("next to last")
    return step


@spelling
def progress_bars():
    for epoch in trange(6, disable=False, file=sys.stderr):
        for step in tqdm(range(epoch * 10_000, (epoch + 1) * 10_000), file=sys.stderr):
            train()
            if step == 33_333:
                taken.add(f"epoch {epoch}")
    return epoch, step


@spelling
def counting_generator():
    def numbered(epochs):
        step = 0
        for epoch in range(epochs):
            for _ in loader(1500):
                yield epoch, step
                step += 1

    for epoch, step in numbered(40):
        train(3 if epoch == 17 else 1)
        if step == 47_000:
            taken.add(f"epoch {epoch}")
    return epoch, step


@spelling
def logging_generator():
    def log_every(items, period):
        count = 0
        for item in items:
            yield item
            if count % period == 0:
                taken.add("logged")
            if count == 50_001:
                taken.add("late")
            count += 1

    for step in log_every(range(STEPS), 100):
        train()
    return step


@spelling
def closure():
    def make_counter():
        calls = 0

        def tick():
            nonlocal calls
            calls += 1
            return calls

        return tick

    first, second = make_counter(), make_counter()
    for _ in range(STEPS):
        train()
        second()
        if first() == 45_678:
            taken.add("first")
        if second() == 100_000:
            taken.add("second")
    return first(), second()


@spelling
def nonlocal_of_a_running_frame():
    step = 0

    def advance():
        nonlocal step
        step += 1
        if step == 39_000:
            taken.add("late")

    while step < STEPS:
        train()
        advance()
    return step


@spelling
def state_in_a_dict():
    def epoch(state):
        for _ in loader(3000):
            train()
            state["step"] += 1

    state = {"step": 0, "epoch": 0}
    while state["step"] < STEPS:
        epoch(state)
        state["epoch"] += 1
        if state["step"] == 42_000:
            taken.add(f"epoch {state['epoch']}")
    return state


@spelling
def slots_and_class_attributes():
    class Progress:
        __slots__ = ("step",)
        total = 0

    progress = Progress()
    progress.step = 0
    while progress.step != STEPS:
        train()
        progress.step += 1
        Progress.total += 3
        if Progress.total == 150_000:
            taken.add("late")
    return progress.step, Progress.total


@spelling
def meter_of_each_epoch():
    @dataclasses.dataclass
    class Meter:
        count: int = 0

        def update(self, by=1):
            self.count += by

    total = 0
    for epoch in range(200):
        meter = Meter()
        for _ in range(300):
            train()
            meter.update(by=2)
            if meter.count == 444 and epoch == 150:
                taken.add("late")
        total += meter.count
    return total


@spelling
def stages_of_an_enum():
    class Stage(enum.Enum):
        WARM = 1
        MAIN = 2

    run = types.SimpleNamespace(stage=Stage.WARM)
    for step in range(STEPS):
        train(9 if run.stage is Stage.MAIN else 2)
        if step == 20_000:
            run.stage = Stage.MAIN
        elif step == 21_000:
            run.stage = Stage.WARM
    return run.stage.name


@spelling
def peak_in_the_middle():
    for step in range(STEPS):
        train(2 + int(500 * math.sin(math.pi * step / STEPS * 0.93) ** 8))
    return step


@spelling
def numpy_schedules():
    table = np.concatenate([np.full(31_000, 2), np.full(50, 77), np.full(STEPS, 3)])
    for step in range(STEPS):
        train(int(table[step]) + int(np.interp(step, [0, 31_020, 40_000], [0, 20, 0])))
    return step


@spelling
def comprehensions():
    stages, milestones = {0: 2, 11_000: 40, 11_100: 5}, [100, 52_000]
    for step in range(STEPS):
        size = next(size for start, size in sorted(stages.items(), reverse=True) if step >= start)
        train(size + sum(step >= each for each in milestones))
        if any(step == each + 1 for each in milestones[1:]):
            taken.add("late")
    return size


@spelling
def lambdas_and_partials():
    def every(period, step):
        return step > 0 and step % period == 0

    size_at = lambda step: [2, 90, 4][bisect.bisect([23_000, 23_010], step)]  # noqa: E731
    due = functools.partial(every, 55_555)
    for step in range(STEPS):
        train(size_at(step))
        if due(step):
            taken.add("late")
    return step


@spelling
def table_of_stages():
    stages = [{"until": 10_000, "size": 2}, {"until": 10_500, "size": 60}, {"until": STEPS, "size": 3}]
    stage = 0
    for step in range(STEPS):
        if step >= stages[stage]["until"]:
            stage += 1
        train(stages[stage]["size"])
    return stage


@spelling
def callbacks_by_name():
    class Base:
        def on_step(self, *, step, **_):
            self.last = step

    class Late(Base):
        def on_step(self, **facts):
            super().on_step(**facts)
            if self.last == 48_000:
                taken.add("late")

    def call(event, *given, **facts):
        for callback in callbacks:
            getattr(callback, event)(*given, **facts)

    callbacks = [Base(), Late()]
    for step in range(STEPS):
        train()
        call("on_step", step=step, loss=0.0)
    return [each.last for each in callbacks]


@spelling
def decorators_and_contexts():
    @contextlib.contextmanager
    def timed(step):
        yield
        if step == 12_345:
            taken.add("context")

    @torch.no_grad()
    def update(step):
        if step < 44_000:
            return
        taken.add("decorated")

    for step in range(STEPS):
        with timed(step):
            train()
        update(step)
    return step


@spelling
def scheduler():
    decay = torch.optim.lr_scheduler.StepLR(torch.optim.SGD(model.parameters(), lr=1.0), 10_000, 0.5)
    for _ in range(STEPS):
        train()
        decay.step()
        if decay.last_epoch == 51_000:
            taken.add("late")
    return decay.last_epoch


@spelling
def counter_in_a_module():
    class Growing(torch.nn.Module):
        calls = 0

        def forward(self):
            self.calls += 1
            return 50 if 30_000 < self.calls < 30_020 else 2

    net = torch.nn.Sequential(Growing())
    for _ in range(STEPS):
        train(net[0]())
    return net[0].calls


@spelling
def moving_target():
    due, checks = 10, 0
    for step in range(STEPS):
        train()
        if step >= due:
            due, checks = int(due * 1.7), checks + 1
            if checks == 15:
                taken.add(f"step {step}")
    return due, checks


@spelling
def restarted_iterator():
    data = loader(900)
    batches, restarts = iter(data), 0
    for step in range(STEPS):
        try:
            next(batches)
        except StopIteration:
            batches, restarts = iter(data), restarts + 1
            next(batches)
        train()
        if restarts == 50 and step % 900 == 5:
            taken.add(f"step {step}")
    return restarts


@spelling
def phases_of_an_epoch():
    loaders, seen = {"train": loader(500), "val": loader(100)}, collections.Counter()
    for epoch in range(100):
        for phase in ["train", "val"]:
            for _ in loaders[phase]:
                train(8 if phase == "val" and epoch == 61 else 1)
                seen[phase] += 1
    return dict(seen)


@spelling
def lengths_of_lists():
    history, window = [], collections.deque(maxlen=500)
    for _ in range(STEPS):
        train()
        history.append(0.5)
        window.append(0.5)
        if len(history) == 37_000:
            taken.add(f"window {len(window)}")
    return len(history), len(window)


@spelling
def micro_batches_that_grow():
    for step in range(STEPS // 4):
        for micro in range(1 + step // 4000):
            train(2 + micro)
    return step, micro


@spelling
def draws_of_each_generator():
    """Each outcome is drawn some dozens of times in the full run."""
    own, from_numpy = random.Random(0), np.random.default_rng(0)
    for _ in range(STEPS):
        train(own.choice([2, 30, 4]))
        if own.random() > 0.999:
            taken.add("random")
        if from_numpy.integers(1000) == 0:
            taken.add("numpy")
        if np.random.rand() < 0.001:
            taken.add("numpy's own")
        if torch.rand(()) < 0.001:
            taken.add("torch")


@spelling
def walrus_and_divmod():
    step = 0
    while (step := step + 1) < STEPS:
        train()
        quotient, remainder = divmod(step, 7000)
        if (quotient, remainder) == (5, 11):
            taken.add("late")
    return step


for each in spellings:
    if len(sys.argv) < 3 or each.__name__ in sys.argv[2:]:
        taken.clear()
        largest.zero_()
        result = each()
        print(f"\nRESULT {each.__name__}: {sorted(taken)}, largest {largest.item()}, ends with {result}", flush=True)
