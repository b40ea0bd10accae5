"""Seeded training jobs whose verdict is known by construction.

A job is a loop, a source of batches and a few parts: a schedule of lengths, callbacks, a buffer and distractions. At
most one part is at fault, and it then needs several times the GPU. The others together take under half of it. Every
period and milestone is in proportion to the steps, so a seed's short and long forms have the same verdict.
"""

import random
import textwrap
from dataclasses import dataclass

GPU = "2GiB"
BATCH = 4
SHORT_STEPS = 240
# Lengths of a sequence. One hidden activation takes 256 KiB, 32 MiB and 2 GiB.
SMALL, ROOMY, HUGE = 64, 8192, 524_288
# What a buffer holds when it is fullest.
ROOMY_BYTES, HUGE_BYTES = 96 << 20, 6 << 30
OUTPUT_BYTES = BATCH * 16 * 4  # of one position of the model's output


@dataclass(frozen=True)
class Job:
    seed: int
    source: str
    steps: int
    fault: str | None  # the part that runs out of memory
    parts: tuple[str, ...]

    @property
    def truth(self):
        return "fails" if self.fault else "ok"


class Draft:
    """A script's pieces. No draw depends on the form, so both forms get the same parts."""

    def __init__(self, seed, long):
        self.chance, self.long = random.Random(seed), long
        scale = self.pick(1000, 1500, 2000)
        self.steps = SHORT_STEPS * (scale if long else 1)
        self.layout = self.pick("script", "function", "class")
        self.own = "self." if self.layout == "class" else ""  # before each variable that lasts across steps
        self.step = self.pick("step", "it", "global_step", "iteration", "n_iter")
        self.total = self.pick("MAX_STEPS", "args.max_steps", 'config["total_iters"]', "cfg.train.steps")
        self.length = self.pick("length", "seq_len", "crop", "context")
        self.accumulation = self.pick(1, 1, 1, 2, 4)
        self.imports = {"import torch", "from torch import nn"}
        self.parts = []
        self.definitions, self.state, self.before, self.updated, self.after, self.finale = [], [], [], [], [], []

    def pick(self, *options):
        return self.chance.choice(options)

    def at(self, *shares):
        """A step at one of these shares of the run, and not a round one."""
        return int(self.steps * self.pick(*shares)) + self.pick(0, 1, 3)

    def define(self, text, *imports):
        text = textwrap.dedent(text).strip()
        self.imports.update(imports)
        if text not in self.definitions:
            self.definitions.append(text)

    def apply(self, part, *arguments):
        self.parts.append(part.__name__)
        return part(self, *arguments)


def _indent(lines):
    return textwrap.indent("\n".join(lines), "    ").splitlines()


# Schedules. Each sets the length for a step, and reaches `peak`.


def linear_warmup(d, peak):
    ramp, unit = d.at(0.5, 0.75, 0.9), peak // 16
    d.before.append(
        d.pick(
            f"{d.length} = max({SMALL}, min({peak}, {unit} * (16 * {d.step} // {ramp})))",
            f"{d.length} = {SMALL} + {unit} * int(16 * min(1.0, {d.step} / {ramp}))",
        )
    )


def doubling(d, peak):
    stages = (peak // SMALL).bit_length()
    d.before.append(f"{d.length} = min({peak}, {SMALL} * 2 ** ({d.step} * {stages} // {d.total}))")


def largest_in_the_middle(d, peak):
    d.imports.add("import math")
    hump = d.pick(f"math.sin(math.pi * {d.step} / {d.total}) ** 2", f"(1 - abs(2 * {d.step} / {d.total} - 1))")
    d.before.append(f"{d.length} = {SMALL} + {peak // 8} * round(8 * {hump})")


def _stages(d, peak):
    """The first step and the length of each stage. The largest is brief, and not the last."""
    start = d.at(0.35, 0.6, 0.85)
    return {0: SMALL, d.at(0.1, 0.2): 4 * SMALL, start: peak, start + d.steps // d.pick(12, 24, 40): 2 * SMALL}


def table_by_bisect(d, peak):
    stages = _stages(d, peak)
    d.define(f"MILESTONES = {list(stages)[1:]}\nLENGTHS = {list(stages.values())}", "import bisect")
    d.before.append(f"{d.length} = LENGTHS[bisect.bisect_right(MILESTONES, {d.step})]")


def table_by_key(d, peak):
    d.define(f"CHANGES = {_stages(d, peak)}")
    held = f"{d.own}current"
    d.state.append(f"{held} = {SMALL}")
    change = d.pick(
        f"{held} = CHANGES.get({d.step}, {held})", f"if {d.step} in CHANGES:\n    {held} = CHANGES[{d.step}]"
    )
    d.before += [change, f"{d.length} = {held}"]


def table_by_scan(d, peak):
    d.define(f"""
        def length_at(position):
            for first, value in {list(_stages(d, peak).items())[::-1]}:
                if position >= first:
                    return value
    """)
    d.before.append(f"{d.length} = length_at({d.step})")


def curriculum_object(d, peak):
    d.define(f"""
        class Curriculum:
            def __init__(self, longest, ramp):
                self.longest, self.ramp, self.seen = longest, ramp, 0

            def advance(self):
                self.seen += 1

            @property
            def size(self):
                return max({SMALL}, self.longest // 8 * min(8, 8 * self.seen // self.ramp))
    """)
    d.state.append(f"{d.own}curriculum = Curriculum({peak}, {d.at(0.6, 0.8, 0.95)})")
    d.before.append(f"{d.length} = {d.own}curriculum.size")
    d.after.append(f"{d.own}curriculum.advance()")


def follows_the_scheduler(d, peak):
    updates = d.steps // d.accumulation
    name, turn = f"{d.own}stages", int(updates * d.pick(0.55, 0.8))
    d.state.append(f"{name} = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 1.0 if n < {turn} else 0.1)")
    late = d.pick(f"{name}.last_epoch >= {turn}", f"{name}.get_last_lr()[0] < 5e-4")
    d.before.append(f"{d.length} = {peak} if {late} else {SMALL}")
    d.updated.append(f"{name}.step()")


def by_tokens_seen(d, peak):
    tokens = f"{d.own}tokens"
    d.state.append(f"{tokens} = 0")
    d.before.append(f"{d.length} = {SMALL} if {tokens} < {d.at(0.5, 0.9) * BATCH * SMALL} else {peak}")
    d.after.append(f"{tokens} += {BATCH} * {d.length}")


SCHEDULES = (
    linear_warmup,
    doubling,
    largest_in_the_middle,
    table_by_bisect,
    table_by_key,
    table_by_scan,
    curriculum_object,
    follows_the_scheduler,
    by_tokens_seen,
)

# Callbacks. Each makes `call` at least once, late in the run.


def _evaluation(d, length):
    """Define an evaluation under a name that says nothing of its cost, and return a call of it."""
    name = d.pick("evaluate", "log_samples", "report", "save_preview", "print_metrics")
    d.define(f"""
        @torch.no_grad()
        def {name}(size):
            model.eval()
            score = model(torch.zeros({BATCH}, size, 16, device="cuda")).mean().item()
            model.train()
            return score
    """)
    return f"{name}({length})"


def _period(d):
    return d.at(0.3, 0.45, 0.7, 0.9)


def inline_period(d, call):
    period = _period(d)
    due = d.pick(
        f"({d.step} + 1) % {period} == 0",
        f"{d.step} > 1 and {d.step} % {period} == 0",
        f"{d.step} % {period} == {period - 1}",
        f"{d.step} > 1 and not {d.step} % {period}",
    )
    d.after.append(d.pick(f"if {due}:\n    {call}", f"is_due = {due}\nif is_due:\n    {call}"))


def listed_steps(d, call):
    due = d.pick(f"in {(d.at(0.4, 0.55), d.at(0.8))}", f"== {d.at(0.65, 0.95)}", f"== {d.total} - 1")
    d.after.append(f"if {d.step} {due}:\n    {call}")


def shared_every(d, call):
    d.define("def every(count, n):\n    return count > 1 and count % n == 0")
    d.after.append(f"if every({d.step}, {d.steps // 20}):\n    print({d.step})")
    d.after.append(f"if every({d.step}, {_period(d)}):\n    {call}")


def own_counter(d, call):
    d.define("""
        class Periodic:
            def __init__(self, interval, action):
                self.interval, self.action, self.calls = interval, action, 0

            def __call__(self):
                self.calls += 1
                if self.calls % self.interval == 0:
                    self.action()
    """)
    d.state.append(f"{d.own}callbacks = [Periodic({d.steps // 12}, print), Periodic({_period(d)}, lambda: {call})]")
    d.after.append(f"for callback in {d.own}callbacks:\n    callback()")


def countdown(d, call):
    left, period = f"{d.own}until_next", _period(d)
    d.state.append(f"{left} = {period}")
    d.after.append(f"{left} -= 1\nif {left} <= 0:\n    {call}\n    {left} = {period}")


def next_due(d, call):
    mark, period = f"{d.own}last_done", _period(d)
    d.state.append(f"{mark} = 0")
    d.after.append(f"if {d.step} - {mark} >= {period}:\n    {mark} = {d.step}\n    {call}")


def early_return(d, call):
    d.define(f"""
        def maybe_inspect(now):
            if now < {d.at(0.5, 0.7)}:
                return None
            if now % {d.steps // 8 + 1} != 0:
                return None
            return {call}
    """)
    d.after.append(f"maybe_inspect({d.step})")


def hooks_with_a_base(d, call):
    d.define(f"""
        class Hook:
            interval = {d.steps // 10}

            def is_due(self, done):
                return (done + 1) % self.interval == 0

            def after_step(self, done):
                if self.is_due(done):
                    self.act()

            def act(self):
                print("still training")


        class ScoreHook(Hook):
            interval = {_period(d)}

            def act(self):
                print({call})
    """)
    d.state.append(f"{d.own}hooks = [Hook(), ScoreHook()]")
    d.after.append(f"for hook in {d.own}hooks:\n    hook.after_step({d.step})")


def once_by_progress(d, call):
    done = f"{d.own}probed"
    d.state.append(f"{done} = False")
    d.after.append(f"if not {done} and {d.step} / {d.total} > {d.pick(0.62, 0.87)}:\n    {done} = True\n    {call}")


def after_training(d, call):
    d.finale.append(f"print({call})")


CALLBACKS = (
    inline_period,
    listed_steps,
    shared_every,
    own_counter,
    countdown,
    next_due,
    early_return,
    hooks_with_a_base,
    once_by_progress,
    after_training,
)

# Buffers. Each holds `most` bytes when it is fullest.


def _piece(most, count, of="out.detach()[:, 0]"):
    return f"{of}.repeat(1, {max(most // count // OUTPUT_BYTES, 1)})"


def kept_every_step(d, most):
    kept, piece = f"{d.own}history", _piece(most, d.steps)
    empty, keep = d.pick(("[]", f"{kept}.append({piece})"), ("{}", f"{kept}[{d.step}] = {piece}"))
    d.state.append(f"{kept} = {empty}")
    d.after.append(keep)


def kept_now_and_then(d, most):
    count = d.pick(24, 60)
    d.state.append(f"{d.own}previews = []")
    d.after.append(f"if {d.step} % {d.steps // count} == 0:\n    {d.own}previews.append({_piece(most, count)})")


def bounded_queue(d, most):
    count, bank = d.steps // d.pick(3, 10), f"{d.own}bank"
    keep = f"{bank}.append({_piece(most, count)})"
    if d.pick(True, False):
        d.imports.add("from collections import deque")
        d.state.append(f"{bank} = deque(maxlen={count})")
        d.after.append(keep)
    else:
        d.state.append(f"{bank} = []")
        d.after.append(f"{keep}\nif len({bank}) > {count}:\n    {bank}.pop(0)")


def cleared_window(d, most):
    count, window = d.steps // d.pick(4, 12), f"{d.own}window"
    full = d.pick(f"{d.step} % {count} == 0", f"len({window}) >= {count}")
    d.state.append(f"{window} = []")
    d.after.append(f"{window}.append({_piece(most, count)})")
    d.after.append(f"if {full}:\n    print(len({window}))\n    {window}{d.pick('.clear()', ' = []')}")


def kept_in_validation(d, most):
    count = 3000 if d.long else 24
    d.define(
        f"""
        held_out = DataLoader(TensorDataset(torch.zeros({count * BATCH}, 16)), batch_size={BATCH})


        def validate():
            model.eval()
            outputs = []
            with torch.no_grad():
                for (rows,) in held_out:
                    outputs.append({_piece(most, count, of="model(rows.cuda())")})
            model.train()
            return len(outputs)
        """,
        "from torch.utils.data import DataLoader, TensorDataset",
    )
    d.apply(d.pick(inline_period, listed_steps, after_training), "validate()")


BUFFERS = (kept_every_step, kept_now_and_then, bounded_queue, cleared_window, kept_in_validation)

# Distractions, which take no memory to speak of.


def logging_loss(d):
    d.define('log = logging.getLogger("train")', "import logging")
    say = d.pick(f'print(f"{{{d.step}}}: {{loss.item():.3f}}")', f'log.info("%d %f", {d.step}, float(loss))')
    d.after.append(f"if {d.step} % {d.pick(10, 50, 100)} == 0:\n    {say}")


def running_mean(d):
    d.state.append(f"{d.own}smoothed = 0.0")
    d.after.append(f"{d.own}smoothed = 0.9 * {d.own}smoothed + 0.1 * loss.item()")


def saving(d):
    state = d.pick("model.state_dict()", '{"model": model.state_dict(), "optimizer": optimizer.state_dict()}')
    d.after.append(f'if ({d.step} + 1) % {d.steps // d.pick(3, 8)} == 0:\n    torch.save({state}, "last.pt")')


def saving_the_best(d):
    best = f"{d.own}best"
    d.state.append(f'{best} = float("inf")')
    d.after.append(
        f"if {d.step} % {d.steps // 6} == 0 and loss.item() < {best}:\n"
        f'    {best} = loss.item()\n    torch.save(model.state_dict(), "best.pt")'
    )


def saving_by_the_clock(d):
    d.imports.add("import time")
    now, saved = d.pick("time.time()", "time.monotonic()", "time.perf_counter()"), f"{d.own}saved_at"
    d.state.append(f"{saved} = {now}")
    d.after.append(f'if {now} - {saved} > 1800:\n    torch.save(model.state_dict(), "timed.pt")\n    {saved} = {now}')


def nan_guard(d):
    d.imports.update(("import math", "import sys"))
    test = d.pick("not torch.isfinite(loss)", "torch.isnan(loss).any()", "not math.isfinite(loss.item())")
    action = d.pick('raise RuntimeError("diverged")', 'print("diverged")\n    sys.exit(1)', 'print("bad loss")')
    d.after.append(f"if {test}:\n    {action}")


def unused_option(d):
    d.define(
        'cli = argparse.ArgumentParser()\ncli.add_argument("--probe-every", type=int, default=0)\n'
        'cli.add_argument("--debug", action="store_true")\nflags = cli.parse_args()',
        "import argparse",
    )
    test = d.pick("flags.debug", f"flags.probe_every and {d.step} % flags.probe_every == 0")
    d.after.append(f"if {test}:\n    {_evaluation(d, HUGE)}")


def never_due(d):
    d.after.append(f"if {d.step} > 1 and {d.step} % {d.steps * d.pick(2, 5)} == 0:\n    {_evaluation(d, HUGE)}")


def clipping(d):
    d.updated.insert(0, "nn.utils.clip_grad_norm_(model.parameters(), 1.0)")


DISTRACTIONS = (
    logging_loss,
    running_mean,
    saving,
    saving_the_best,
    saving_by_the_clock,
    nan_guard,
    unused_option,
    never_due,
    clipping,
)

# Data. Each defines `loader`, of `batches` batches. Rows of one size are stretched to the schedule's length.

_DATA = "from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset"
_PAD = "def pad(rows):\n    return nn.utils.rnn.pad_sequence(rows, batch_first=True)"


def like_rows(d, batches):
    shuffle = d.pick(True, False)
    d.define(f"loader = DataLoader(torch.zeros(1, 16).expand({batches * BATCH}, 16), {BATCH}, {shuffle=})", _DATA)


def like_rows_from_a_worker(d, batches):
    d.define(
        f"""
        class Rows(Dataset):
            def __len__(self):
                return {batches * BATCH}

            def __getitem__(self, index):
                return torch.full((16,), index % 7 / 7)


        workers = dict(num_workers=1, multiprocessing_context="fork")
        loader = DataLoader(Rows(), batch_size={BATCH}, persistent_workers={d.pick(True, False)}, **workers)
        """,
        _DATA,
    )


def loader_with_its_own_iter(d, batches):
    d.define(
        f"""
        class Repeating:
            def __init__(self, sampler):
                self.sampler = sampler

            def __iter__(self):
                while True:
                    yield from self.sampler


        class ReusingLoader(DataLoader):
            def __init__(self, rows):
                batches = torch.utils.data.BatchSampler(range(len(rows)), {BATCH}, False)
                super().__init__(rows, batch_sampler=Repeating(batches))
                self.iterator = super().__iter__()

            def __len__(self):
                return len(self.batch_sampler.sampler)

            def __iter__(self):
                for _ in range(len(self)):
                    yield next(self.iterator)


        loader = ReusingLoader(torch.zeros(1, 16).expand({batches * BATCH}, 16))
        """,
        _DATA,
    )


def _stream(d, indices, sample, options=""):
    d.define(
        f"""
        class Stream(IterableDataset):
            def __iter__(self):
                for index in {indices}:
                    yield {sample}


        loader = DataLoader(Stream(), batch_size={BATCH}{options})
        """,
        _DATA,
    )


def like_stream(d, batches):
    _stream(d, f"range({batches * BATCH})", "torch.ones(16)")


def endless_stream(d, batches):
    d.imports.add("import itertools")
    _stream(d, "itertools.count()", "torch.ones(16)")


def _varied_sample(d, batches, longest):
    rare = int(batches * BATCH * d.pick(0.37, 0.71, 0.93))
    usual = d.pick(f"{SMALL}", f"{SMALL} + index * 37 % {SMALL}")
    d.define(_PAD)
    return f"torch.zeros({longest} if index == {rare} else {usual}, dtype=torch.uint8)"


def rare_long_row(d, batches, longest):
    d.define(
        f"""
        class Documents(Dataset):
            def __len__(self):
                return {batches * BATCH}

            def __getitem__(self, index):
                return {_varied_sample(d, batches, longest)}


        loader = DataLoader(Documents(), batch_size={BATCH}, shuffle={d.pick(True, False)}, collate_fn=pad)
        """,
        _DATA,
    )


def rare_long_in_a_stream(d, batches, longest):
    _stream(d, f"range({batches * BATCH})", _varied_sample(d, batches, longest), ", collate_fn=pad")


LIKE_DATA = (like_rows, like_rows, like_rows_from_a_worker, loader_with_its_own_iter, like_stream)
VARIED_DATA = (rare_long_row, rare_long_in_a_stream)

# Loops. Each returns its lines around `body`, and counts `d.step` from 0 or from 1.


def _counted_by_hand(d, body):
    """Start a counter that lasts across epochs, and return the body with its increment."""
    counter = d.own + d.step
    d.state.append(f"{counter} = 0")
    read = [f"{d.step} = {counter}"] if d.own else []
    return d.pick([f"{counter} += 1", *read, *body], [*read, *body, f"{counter} += 1"])


def over_a_range(d, body, epochs):
    return [f"for {d.step} in {d.pick(f'range({d.total})', f'range(1, {d.total} + 1)')}:", *_indent(body)]


def while_below(d, body, epochs):
    return [f"while {d.own}{d.step} < {d.total}:", *_indent(_counted_by_hand(d, body))]


def while_true(d, body, epochs):
    return ["while True:", *_indent([*_counted_by_hand(d, body), f"if {d.own}{d.step} >= {d.total}:\n    break"])]


def epochs_counted_by_hand(d, body, epochs):
    return [f"for epoch in range({epochs}):", *_indent(["for batch in loader:", *_indent(_counted_by_hand(d, body))])]


def epochs_with_a_formula(d, body, epochs):
    inner = [f"{d.step} = epoch * {d.steps // epochs} + index", *body]
    return [f"for epoch in range({epochs}):", *_indent(["for index, batch in enumerate(loader):", *_indent(inner)])]


def epochs_up_to_a_limit(d, body, epochs):
    inner = [*_counted_by_hand(d, body), f"if {d.own}{d.step} >= {d.total}:\n    break"]
    return [f"while {d.own}{d.step} < {d.total}:", *_indent(["for batch in loader:", *_indent(inner)])]


def endless_generator(d, body, epochs):
    d.define("def forever(batches):\n    while True:\n        yield from batches")
    if d.pick(True, False):
        return [f"for {d.step}, batch in zip(range({d.total}), forever(loader)):", *_indent(body)]
    return ["batches = forever(loader)", *over_a_range(d, ["batch = next(batches)", *body], epochs)]


def restarted_iterator(d, body, epochs):
    draw = (
        "try:\n    batch = next(batches)\nexcept StopIteration:\n    batches = iter(loader)\n    batch = next(batches)"
    )
    return ["batches = iter(loader)", *d.pick(over_a_range, while_below)(d, [draw, *body], epochs)]


PLAIN_LOOPS = (over_a_range, while_below, while_true)
EPOCH_LOOPS = (epochs_counted_by_hand, epochs_counted_by_hand, epochs_with_a_formula)
LIMITED_LOOPS = (epochs_up_to_a_limit, endless_generator, restarted_iterator)


def _body(d, inputs):
    clip = [line for line in d.updated if "clip" in line]
    update = [*clip, "optimizer.step()", "optimizer.zero_grad()", *d.updated[len(clip) :]]
    backward = "loss.backward()"
    if d.accumulation > 1:
        d.parts.append("accumulation")
        backward = f"(loss / {d.accumulation}).backward()"
        update = [f"if ({d.step} + 1) % {d.accumulation} == 0:", *_indent(update)]
    loss = d.pick("out.square().mean()", "nn.functional.mse_loss(out, x)")
    return [*d.before, f"x = {inputs}", "out = model(x)", f"loss = {loss}", backward, *update, *d.after]


def _script(d, loop):
    imports, total = {
        "MAX_STEPS": ((), f"MAX_STEPS = {d.steps}"),
        "args.max_steps": (("import argparse",), f"args = argparse.Namespace(max_steps={d.steps})"),
        'config["total_iters"]': ((), f'config = {{"total_iters": {d.steps}}}'),
        "cfg.train.steps": (("from types import SimpleNamespace as Node",), f"cfg = Node(train=Node(steps={d.steps}))"),
    }[d.total]
    model = (
        "model = nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 16)).cuda()\n"
        f"optimizer = torch.optim.{d.pick('SGD', 'SGD', 'AdamW')}(model.parameters(), lr=1e-3)"
    )
    work = [*loop, *d.finale]
    if d.layout == "script":
        main = [*d.state, *work]
    elif d.layout == "function":
        main = ["def main():", *_indent([*d.state, *work]), "", "", "main()"]
    else:
        methods = ["def __init__(self):", *_indent(d.state or ["pass"]), "", "def fit(self):", *_indent(work)]
        main = ["class Trainer:", *_indent(methods), "", "", "Trainer().fit()"]
    head = "\n".join(sorted({*d.imports, *imports}, key=lambda line: (line.startswith("from"), line)))
    return "\n\n\n".join([head, f"{total}\n{model}", *d.definitions, "\n".join(main)]) + "\n"


def generate(seed, long=False):
    """The job of this seed, with a few hundred steps or, if `long`, hundreds of thousands."""
    d = Draft(seed, long)
    faulty = d.pick("schedule", "schedule", "callback", "callback", "buffer", "buffer", "data") if seed % 2 else None
    fault = None

    def add(slot, options, usually, *arguments):
        nonlocal fault
        if slot != faulty and d.chance.random() >= usually:
            return False
        part = d.pick(*options)
        fault = part.__name__ if slot == faulty else fault
        d.apply(part, *arguments)
        return True

    def size(slot, roomy=ROOMY, huge=HUGE):
        return huge if slot == faulty else roomy

    # A dataset of varied rows stays small enough to be read whole, so its long form has many epochs.
    epochs = 120 if long else 4
    if faulty != "schedule" and add("data", VARIED_DATA, 0.15, d.steps // epochs, size("data")):
        loop, inputs = d.pick(*EPOCH_LOOPS, *LIMITED_LOOPS), "batch.cuda().float()[..., None].expand(-1, -1, 16)"
    else:
        length = d.length if add("schedule", SCHEDULES, 0.5, size("schedule")) else SMALL
        loop = d.pick(*PLAIN_LOOPS, *EPOCH_LOOPS, *LIMITED_LOOPS)
        epochs = d.pick((2, 2), (4, 12), (6, 120))[long]
        if loop in PLAIN_LOOPS:
            inputs = f'torch.{d.pick("zeros", "randn")}({BATCH}, {length}, 16, device="cuda")'
        else:
            d.apply(d.pick(*LIKE_DATA, *[endless_stream] * (2 * (loop in LIMITED_LOOPS))), d.steps // epochs)
            inputs = f"batch.cuda()[:, None].expand(-1, {length}, -1)"
    add("callback", CALLBACKS, 0.6, _evaluation(d, size("callback")))
    add("buffer", BUFFERS, 0.4, size("buffer", ROOMY_BYTES, HUGE_BYTES))
    for part in d.chance.sample(DISTRACTIONS, d.pick(0, 1, 2, 3)):
        d.apply(part)
    source = _script(d, d.apply(loop, _body(d, inputs), epochs))
    return Job(seed, source, d.steps, fault, tuple(d.parts))
