"""The search for a batch, on many made-up jobs."""

import random

import pytest
from support import MIB

from oomless.diagnose.records import diagnose
from oomless.errors import UserError
from oomless.fitting.arguments import Batch, batch_changed
from oomless.fitting.batch import BatchRequest, BatchSearch
from oomless.fitting.search import PlanSearch
from oomless.fitting.trial import Trial
from oomless.probe.events.batches import BatchTrained, UpdateCounted
from oomless.probe.events.gpu import CardOpened, GpuMemory, OutOfMemory
from oomless.probe.events.job import CardInfo, CardOverhead, JobEnded, JobStarted
from oomless.probe.events.process import Crash, RankJoined, TorchImported
from oomless.record.model import Record
from oomless.record.plan import Plan

CAPACITY, CONTEXT = 16_000 * MIB, 400 * MIB


class MadeUpJob:
    """Stands where the trial runner does. Training peaks at the higher of two lines, as real models do."""

    def __init__(self, weights, each, ranks=1, multiple_of=1):
        self.weights, self.each, self.ranks, self.multiple_of = weights, each, ranks, multiple_of
        self.tried = []

    def peak(self, batch):
        return max(2 * self.weights + batch * self.each // 20, self.weights + batch * self.each)

    def fits(self, batch):
        return self.peak(batch) + CONTEXT <= CAPACITY * 0.97

    def rehearse(self, plan, gpu_bytes=None):
        self.tried.append(plan)
        capacity, peak = gpu_bytes or CAPACITY, self.peak(plan.batch)
        events = [
            JobStarted(["train"], "/", True, [CardInfo("GPU", capacity)]),
            TorchImported(0, "3.11", "2.9.0", "12.8"),
            RankJoined(0, self.ranks),
            CardOpened(0, "GPU", capacity),
            CardOverhead(0, CONTEXT, 1),
        ]
        if plan.batch % self.multiple_of:
            events += [Crash("AssertionError", "uneven batch", []), JobEnded(1)]
        elif peak + CONTEXT > capacity:
            held = capacity - CONTEXT
            events += [GpuMemory(0, "train", 0, held, held, held)]
            events += [OutOfMemory(1, 0, plan.batch * MIB, held, held, 0, capacity, "", [], "train", 0), JobEnded(1)]
        else:
            events += [BatchTrained(None, [], False), UpdateCounted(plan.accumulate or 1, 0)]
            events += [GpuMemory(0, "train", 1, peak, peak, self.weights), JobEnded(0)]
        record = Record(events)
        return Trial(plan, record, diagnose(record), gpu_bytes)

    def measure(self, plan):
        return self.rehearse(plan, 1 << 40)

    def has_time(self):
        return True

    def search(self, total=None):
        return BatchSearch(self, PlanSearch(self), BatchRequest(total is not None, total)).find()


def made_up(seed, **options):
    rng = random.Random(seed)
    return MadeUpJob(int(2 ** rng.uniform(3, 12.5) * MIB), int(2 ** rng.uniform(2, 12) * MIB), **options)


def test_the_largest_batch_is_found_in_few_rehearsals():
    counts = []
    for seed in range(150):
        job = made_up(seed)
        trial = job.search().trial
        assert trial.report.verdict == "ok" and trial.gpu_bytes is None, seed
        assert not job.fits(int(trial.batch * 1.02) + 1), seed
        counts.append(len(job.tried))
    assert max(counts) <= 8 and sum(counts) / len(counts) < 4.5


def test_the_product_is_the_total_and_no_larger_divisor_fits():
    for seed in range(150):
        ranks, each = random.Random(seed).choice([1, 2, 8]), random.Random(-seed).choice([1, 7, 48, 100, 256, 4096])
        job = made_up(seed, ranks=ranks)
        result = job.search(ranks * each)
        plan = result.trial.plan
        assert result.trial.report.verdict == "ok" and not result.gaps, seed
        assert plan.batch == max(size for size in range(1, each + 1) if each % size == 0 and job.fits(size)), seed
        assert plan.batch * plan.accumulate == each, seed


def test_a_script_that_wants_an_even_split_gets_one():
    job = MadeUpJob(100 * MIB, 108 * MIB, multiple_of=4)  # 139 would fit
    assert job.search().trial.plan == Plan(batch=136)


def test_a_total_that_the_ranks_cannot_share_is_refused():
    with pytest.raises(UserError, match="among the job's 8 ranks"):
        made_up(0, ranks=8).search(100)


@pytest.mark.parametrize(
    ("small", "large", "expected"),
    [
        (Batch(8, 8, [[8, 3]], 100, False), Batch(32, 32, [[32, 3]], 100, False), True),
        (Batch(8, 2, [[8, 3, 320]], 900, True), Batch(32, 2, [[32, 3, 448]], 900, True), True),  # an item is a batch
        (Batch(8, 4, [[4, 71]], 500, True), Batch(32, 4, [[4, 93]], 800, True), False),  # only the samples differed
        (Batch(8, 4, [[4, 3]], 500, False), Batch(32, 4, [[4, 3]], 2000, False), True),  # crops are cut on the GPU
        (Batch(8, None, [], 500, False), Batch(32, None, [], 501, False), True),
        (Batch(8, None, [], 500, False), Batch(32, None, [], 500, False), False),
        (Batch(8, None, [], None, False), Batch(32, None, [], None, False), None),
    ],
)
def test_what_shows_that_the_batch_changed(small, large, expected):
    assert batch_changed(small, large) is expected
