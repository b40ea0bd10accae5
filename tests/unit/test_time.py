"""From counted work to seconds."""

import random

import pytest
from built_records import SITE, rehearsal

from oomless.diagnose.records import diagnose
from oomless.diagnose.timing import estimate_time
from oomless.probe.events.host import WorkersStarted, WorkersStarting
from oomless.probe.events.job import JobStopped
from oomless.probe.events.process import Fault
from oomless.probe.events.timing import BatchLoaded, OperatorGroup, OperatorsSampled, Stretch, WorkCounted
from oomless.report.durations import duration, time_lines
from oomless.virtual.catalog import CATALOG
from oomless.virtual.spec import find_gpu

STEPS = 1000


def products(flops=1e13, precision="half"):
    return OperatorGroup("matmul", precision, 10, 10, flops, 1e6)


def job(*groups, gpu="a100", workers=None, batch_seconds=0.0, more=(), events=(), **sample):
    """A thousand like steps, each of which has these operators."""
    loading = []
    if workers is not None:
        loading = [
            BatchLoaded(9.0, None if workers else 1, True),
            BatchLoaded(batch_seconds, None if workers else 1, False),
        ]
        if workers:
            loading += [
                WorkersStarting(1, "fork", False, workers, 2, True, False, SITE, [], 0),
                WorkersStarted(1, [0], 0.0, 0, 0.0),
            ]
    fed = ({1: STEPS}, {1: 1}, [1]) if loading else ()
    counted = WorkCounted([Stretch("train", STEPS, 100, 0, 1, backward=1), *more], *fed)
    record = rehearsal(OperatorsSampled(1, list(groups), 100, **sample), counted, *loading, *events)
    record.job.cards = [find_gpu(gpu).card]
    return record


def timed(*groups, **options):
    return estimate_time(job(*groups, **options))


def test_products_take_longer_than_the_data_sheet_says_but_not_twice_as_long():
    time = timed(products())
    assert 1e13 / 312e12 < time.step_seconds < 2e13 / 312e12
    assert (time.bound_by, time.steps) == ("gpu", STEPS)
    assert time.total_seconds == pytest.approx(STEPS * time.step_seconds)


def test_tf32_helps_only_where_there_is_any():
    def gain(gpu):
        return (
            timed(products(precision="fp32"), gpu=gpu).step_seconds
            / timed(products(precision="tf32"), gpu=gpu).step_seconds
        )

    assert gain("a100") > 4 and gain("v100") == 1


def test_the_range_for_training_convolutions_reaches_further_up():
    dense, convolving = timed(products()), timed(OperatorGroup("convolution", "half", 10, 10, 1e13, 1e6))
    assert convolving.high / convolving.step_seconds == pytest.approx(1.25 * dense.high / dense.step_seconds)


def test_many_small_operators_are_bound_by_python_on_any_gpu():
    slow, fast = (timed(OperatorGroup("pointwise", "fp32", 5000, 5000, 0, 1e6), gpu=gpu) for gpu in ("t4", "h100"))
    assert (slow.bound_by, slow.step_seconds) == ("python", pytest.approx(fast.step_seconds, rel=0.01))


def test_gradients_over_pcie_bound_a_step_that_nvlink_does_not():
    groups = products(), OperatorGroup("collective", "fp32", 10, 10, 0, 2e9)
    assert [timed(*groups, gpu=gpu).bound_by for gpu in ("a100-40gb-pcie", "a100-40gb")] == ["communication", "gpu"]


def test_slow_workers_bound_the_step_and_the_advised_count_would_feed_it():
    time = timed(products(), workers=2, batch_seconds=0.4)
    assert (time.bound_by, time.step_seconds) == ("loader", pytest.approx(0.2))
    assert time.data_wait == pytest.approx(1 - timed(products()).step_seconds / 0.2, abs=0.01)
    assert timed(products(), workers=time.workers_to_feed, batch_seconds=0.4).bound_by == "gpu"
    assert timed(products(), workers=time.workers_to_feed - 1, batch_seconds=0.4).step_seconds > time.step_seconds * (
        1 - time.data_wait
    )
    assert f"{time.workers_to_feed} workers would feed it" in time_lines(time)[-1]


def test_without_workers_loading_hides_behind_the_gpu_unless_the_step_reads_a_result():
    alone = timed(products()).step_seconds
    assert timed(products(), workers=0, batch_seconds=0.02).step_seconds == pytest.approx(alone)
    assert timed(products(), workers=0, batch_seconds=0.02, reads=1).step_seconds == pytest.approx(alone + 0.02)


def test_validation_counts_in_the_total_and_not_in_the_step():
    time = timed(products(), more=[Stretch("validation", 400, 50, 0, 1)])
    assert time.step_seconds == timed(products()).step_seconds
    assert time.validation_seconds == pytest.approx(200 * time.step_seconds, rel=0.01)
    assert time.total_seconds == pytest.approx(1200 * time.step_seconds, rel=0.01)


def test_opaque_kernels_widen_the_range_or_leave_none():
    heavy = OperatorGroup("matmul", "half", 10, 10, 1e12, 1e10)
    known, mixed = timed(heavy), timed(heavy, unseen_launches=20)
    assert mixed.high / mixed.low > 1.5 * known.high / known.low
    assert timed(heavy, unseen_launches=200) is timed(heavy, graph_launches=1) is None


def test_a_job_that_was_stopped_has_a_step_and_no_total():
    time = timed(products(), events=[JobStopped("answered")])
    assert time.step_seconds and time.total_seconds is None


def test_a_fault_in_timing_costs_the_time_and_not_the_verdict():
    report = diagnose(job(products(), events=[Fault("rehearse.timing.meter.Meter._note", "KeyError")]))
    assert (report.verdict, report.time) == ("ok", None)


def test_any_work_on_any_gpu_has_a_range_around_its_time_and_more_takes_longer():
    chance = random.Random(0)
    kinds = ["matmul", "convolution", "grouped_convolution", "attention", "reduction", "pinned_copy", "collective"]
    for gpu in CATALOG:
        groups = [
            OperatorGroup(
                kind,
                chance.choice(["fp64", "fp32", "tf32", "half"]),
                5,
                9,
                10 ** chance.uniform(6, 13),
                10 ** chance.uniform(3, 10),
            )
            for kind in chance.sample(kinds, 3)
        ]
        options = {"gpu": gpu.name, "workers": chance.randrange(4), "batch_seconds": chance.random() / 10}
        time = timed(*groups, **options)
        assert 0 < time.low < time.step_seconds < time.high and time.total_low < time.total_seconds < time.total_high
        assert timed(*groups, products(), **options).step_seconds >= time.step_seconds


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.00042, "0.42 ms"), (0.1234, "120 ms"), (3.14, "3.1 s"), (754, "13 min"), (9e4, "25 h"), (9e6, "100 days")],
)
def test_durations_have_two_digits(seconds, text):
    assert duration(seconds) == text
