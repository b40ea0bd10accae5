"""Which changes a search tries, and how it ranks them."""

import random

from built_records import GIB, out_of_memory, rehearsal

from oomless.diagnose.records import diagnose
from oomless.fitting.changes import worthwhile_changes
from oomless.fitting.options import options_of
from oomless.fitting.outcome import find_plan
from oomless.fitting.trial import Trial
from oomless.probe.events.census import Census, JobOption
from oomless.probe.events.fixes import FixApplied, FixCost
from oomless.probe.events.gpu import GpuMemory
from oomless.probe.events.job import CardOverhead
from oomless.record.plan import Plan


def trial(plan, *events, fits=True, **options):
    applied = [FixApplied(key) for key, value in vars(plan).items() if value != getattr(Plan(), key)]
    failure = [] if fits else [out_of_memory()]
    record = rehearsal(CardOverhead(0, GIB // 2, 1), *applied, *failure, *events, status=int(not fits), **options)
    return Trial(plan, record, diagnose(record))


def test_a_smaller_batch_divides_the_total_and_is_the_largest_that_may_do():
    rng = random.Random(0)
    for _ in range(300):
        batch, each, room = rng.randint(2, 64), rng.randint(1, 9) * GIB, rng.randint(12, 80) * GIB
        peak = 2 * GIB + batch * each
        changes = worthwhile_changes({"train": peak}, {"parameters": 2 * GIB}, {"batch": batch}, room)
        assert [change.key for change in changes] == ["micro_batch"] * (peak > room)
        for change in changes:
            assert batch % change.value == 0 and 2 * GIB + change.value * each <= room


def test_only_what_holds_much_is_worth_a_change():
    sizes = {"parameters": 5 * GIB, "gradients": 5 * GIB, "optimizer_state": 10 * GIB, "logits": GIB // 100}
    changes = worthwhile_changes({"train": 21 * GIB, "optimizer": 20 * GIB}, sizes, {"batch": 1}, 15 * GIB)
    assert [change.key for change in changes] == ["optimizer"]


def test_options_that_fit_come_first_and_of_them_the_fastest():
    slow = trial(Plan(offload_above=GIB), FixCost(module_calls=10, recomputed_calls=9))
    tried = [trial(Plan(), fits=False), trial(Plan(micro_batch=2), fits=False), slow, trial(Plan(share_datasets=True))]
    rows = [(each.verdict, each.slowdown, each.same_results, each.chosen) for each, _ in options_of(tried, slow)]
    assert rows == [("ok", 1, True, False), ("ok", 1.3, True, True), ("fails", None, False, False)]


class TrainerJob:
    """Fits with checkpointing. Ctrl-C comes while the next option is being rehearsed."""

    summaries = ()

    def __init__(self, interrupts):
        self.trials, self._interrupts = [], interrupts

    def rehearse(self, plan, gpu_bytes=None):
        if plan.micro_batch and self._interrupts:
            raise KeyboardInterrupt
        traits, options = (
            {"trainer": True, "can_checkpoint": True},
            [JobOption("batch", "per_device_train_batch_size", 4)],
        )
        events = [Census(0, "train", 1, GIB, {"activations": 14 * GIB}, traits=traits, options=options)]
        events += [GpuMemory(0, "train", 3, 20 * GIB, 20 * GIB, GIB)] * bool(gpu_bytes)
        self.trials.append(trial(plan, *events, fits=bool(gpu_bytes) or plan != Plan()))
        self.trials[-1].gpu_bytes = gpu_bytes
        return self.trials[-1]

    def measure(self, plan):
        return self.rehearse(plan, 1 << 40)

    def has_time(self):
        return True


def test_an_interrupted_search_keeps_its_best_plan_so_far():
    outcome = find_plan(TrainerJob(interrupts=True), None)
    assert outcome.was_interrupted and outcome.plan == Plan(gradient_checkpointing=True, rehearsed=True)


def test_a_change_of_results_is_never_chosen_unasked():
    outcome = find_plan(TrainerJob(interrupts=False), None)
    assert outcome.plan.same_results and [other.plan.micro_batch for _, other in outcome.others] == [2]
