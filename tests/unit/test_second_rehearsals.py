"""When a verdict needs a second rehearsal, and what it makes of one."""

import pytest
from built_records import CAPACITY, GIB, SITE, out_of_memory, rehearsal

from oomless.diagnose.attempts import was_stopped_by_user
from oomless.diagnose.records import diagnose
from oomless.probe.events.gpu import GpuMemory
from oomless.probe.events.host import HostLimits, HostSample, ProcessSample, WorkersStarted, WorkersStarting
from oomless.probe.events.job import CardOverhead, JobStopped
from oomless.probe.events.process import Crash
from oomless.probe.events.values import SizeDecided
from oomless.record.plan import Plan
from oomless.rehearse.config import RehearsalConfig
from oomless.rehearse.variants import variants_of


def size(spread=None, place=0, **facts):
    return SizeDecided(SITE, place, spread, **facts)


def fails(*events, **figures):
    return rehearsal(*events, out_of_memory(**figures), status=1)


def fragmented():
    return fails(requested=2 * GIB, allocated=11 * GIB)


def full_cache():
    return rehearsal(GpuMemory(0, "train", 4, 12 * GIB, CAPACITY - GIB // 8, GIB))


def full_host(method):
    """Four workers hold 40% of a host that runs out."""
    workers = [ProcessSample(pid, 0, "pt_data_worker", GIB, GIB) for pid in range(1, 5)]
    return rehearsal(
        HostLimits(8 * GIB, False, None),
        WorkersStarting(1, method, False, 4, 2, True, False, SITE),
        WorkersStarted(1, [1, 2, 3, 4], 0.0, 0, 0.0),
        size(2.0),
        HostSample(
            10 * GIB, 0, 0, 0, None, GIB, 9, None, 0, [ProcessSample(0, 9, "python", 6 * GIB, 6 * GIB), *workers]
        ),
        JobStopped("host"),
    )


def wanted(record, **options):
    config = RehearsalConfig(["python"], "16GiB", **{"environment": {}, **options})
    return dict(variants_of(config, record))


def judged(record, **variants):
    record.variants.update(variants)
    report = diagnose(record)
    return report.verdict, " ".join(report.unsure_because)


@pytest.mark.parametrize(
    ("record", "names"),
    [
        (rehearsal(), []),
        (rehearsal(size(1.0), peak=15 * GIB), []),
        (rehearsal(size(1.9)), []),  # 4 GiB, times 1.9 squared, leaves the margin
        (rehearsal(size(2.0)), ["largest"]),
        (rehearsal(size(1.5), size(1.5, place=1)), ["largest"]),
        (rehearsal(size(1.1), size(9.0)), ["largest"]),
        (rehearsal(size(None), peak=1 << 20), ["largest"]),
        (rehearsal(size(None), JobStopped("time")), []),
        (fails(), []),
        (fails(size(1.0)), ["smallest"]),
        (fails(size(8.0, chosen=True)), ["smallest"]),
        (fails(size(8.0, chosen=True, routed=True)), []),
        (fails(size(8.0, chosen=True, routed=True), size(2.0, place=1)), ["smallest"]),
        (rehearsal(out_of_memory(), size(2.0), status=1), []),
        (rehearsal(size(2.0), Crash("KeyError", "", [SITE]), status=1), []),
        (full_host("spawn"), []),  # the workers are to blame
        (full_host("fork"), ["smallest"]),
        (fragmented(), ["expandable"]),
        (fails(requested=2 * GIB, allocated=int(13.2 * GIB)), []),  # in one piece it would be inside the margin
        (full_cache(), ["tighter"]),
        (rehearsal(GpuMemory(0, "train", 4, 12 * GIB, CAPACITY - GIB // 4, GIB)), []),
    ],
)
def test_only_a_verdict_that_could_change_is_rehearsed_again(record, names):
    assert list(wanted(record)) == names


def test_what_each_variant_changes():
    assert wanted(rehearsal(size()))["largest"].sizes == "largest"
    assert wanted(fragmented())["expandable"].environment == {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    assert wanted(full_cache())["tighter"].gpus[0].capacity_bytes == CAPACITY - CAPACITY // 100


@pytest.mark.parametrize(
    "options",
    [
        {"environment": {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}},
        {"plan": Plan(expandable_segments=True)},
        {"gpu_bytes": GIB},
    ],
)
def test_expandable_segments_and_measurements_need_no_variant(options):
    assert wanted(fragmented(), **options) == wanted(full_cache(), **options) == {}


def test_a_fit_needs_its_largest_sizes_to_fit():
    assert judged(rehearsal(size()), largest=rehearsal(size(1.0), peak=9 * GIB)) == ("ok", "")
    for largest, words in [
        (fails(), "it needs 4.0 GiB of 16.0 GiB; the largest need at least 17.0 GiB"),
        (rehearsal(peak=int(15.9 * GIB)), "the largest need 15.9 GiB"),
        (rehearsal(Crash("ValueError", "too many", [SITE]), status=1), "not be rehearsed (ValueError: too many)"),
        (rehearsal(JobStopped("time")), "ran out of time"),
    ]:
        verdict, why = judged(rehearsal(size()), largest=largest)
        assert verdict == "unsure" and words in why
    assert judged(rehearsal(size()))[0] == judged(rehearsal(size(1.0, has_bound=False)))[0] == "unsure"


def test_a_failure_needs_its_smallest_sizes_to_fail():
    assert judged(fails(size()), smallest=fails()) == ("fails", "")
    verdict, why = judged(fails(size()), smallest=rehearsal())
    assert verdict == "unsure" and "at least 17.0 GiB of 16.0 GiB; the smallest need 4.0 GiB" in why


def test_fragmentation_alone_is_too_close_to_call_in_either_direction():
    verdict, why = judged(fragmented(), expandable=rehearsal(peak=13 * GIB))
    assert verdict == "unsure" and "expandable_segments:True it fits, in 13.0 GiB" in why
    verdict, why = judged(full_cache(), tighter=fragmented())
    assert verdict == "unsure" and "Set PYTORCH_CUDA_ALLOC_CONF" in why


def test_a_verdict_that_fragmentation_does_not_decide_stays_firm():
    assert judged(fragmented(), expandable=fails()) == ("fails", "")
    assert judged(fragmented(), expandable=rehearsal(peak=int(15.9 * GIB))) == ("fails", "")
    assert judged(full_cache(), tighter=full_cache()) == ("ok", "")


def test_ctrl_c_in_a_variant_is_the_users_stop():
    record = rehearsal(size())
    record.variants["largest"] = rehearsal(JobStopped("interrupt"))
    assert was_stopped_by_user(record) and diagnose(record).verdict == "unsure"


@pytest.mark.parametrize(
    ("architecture", "communicators", "added"),
    [("sm_90", 1, 2), ("sm_100", 3, 6), ("sm_90", 0, 0), ("sm_80", 2, 0), ("sm_120", 2, 0)],
)
def test_each_communicator_widens_the_margin_from_hopper_on(architecture, communicators, added):
    record = rehearsal(CardOverhead(0, GIB, 1, communicators))
    record.job.cards[0].architecture = architecture
    assert diagnose(record).gpus[0].margin_bytes == int(CAPACITY * 0.03) + added * GIB
