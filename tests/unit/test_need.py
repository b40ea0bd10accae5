"""What a failing job needs, and what one GPU's record says of another."""

import pytest
from built_records import GIB, SITE, out_of_memory, rehearsal

from oomless.comparing.prices import hourly_prices, split_prices
from oomless.comparing.transfer import transfer
from oomless.diagnose.records import diagnose
from oomless.errors import UserError
from oomless.probe.events.gpu import OVERDRAFT_BYTES, GpuMemory, OomOutcome
from oomless.probe.events.job import CapacityRead, CardOverhead, JobStopped
from oomless.probe.events.loops import OpenBranches
from oomless.rehearse.config import RehearsalConfig
from oomless.rehearse.variants import variants_of
from oomless.virtual.spec import find_gpu, parse_spec


def on(gpu, *events, **options):
    record = rehearsal(CardOverhead(0, find_gpu(gpu).context_bytes, 1), *events, **options)
    record.job.cards = [find_gpu(gpu).card]
    return record


def failing(*events, gpu="rtx4080", peak=30 * GIB):
    record, roomy = on(gpu, out_of_memory(), status=1), on(gpu, *events, peak=peak)
    roomy.job.cards[0].capacity_bytes += OVERDRAFT_BYTES
    record.variants["roomy"] = roomy
    return diagnose(record)


def test_the_need_is_the_peak_of_any_phase_with_the_overhead():
    report = failing(GpuMemory(0, "validation", 9, 50 * GIB, 60 * GIB, GIB))
    gpu, context = report.gpus[0], find_gpu("rtx4080").context_bytes
    assert (report.verdict, gpu.needed_bytes, gpu.needed_is_lower_bound) == ("fails", 50 * GIB + context, False)
    assert gpu.needed_by_phase == {"train": 30 * GIB + context, "validation": 50 * GIB + context}
    assert report.smallest_gpu == "h100"


@pytest.mark.parametrize(
    ("gpu", "gib", "smallest"),
    [
        ("rtx2080ti", 12, "t4"),
        ("rtx4080", 30, "a100-40gb"),
        ("rtx4080", 38.5, "a40"),
        ("rtx4080", 14, "l4"),
        ("t4", 900, None),
    ],
)
def test_the_smallest_gpu_is_larger_has_the_margin_and_is_no_older_in_kind(gpu, gib, smallest):
    assert failing(gpu=gpu, peak=int(gib * GIB)).smallest_gpu == smallest


@pytest.mark.parametrize("event", [JobStopped("time"), JobStopped("interrupt"), OpenBranches([SITE], [])])
def test_what_the_rehearsal_with_room_did_not_see_makes_it_a_lower_bound(event):
    report = failing(event)
    assert (report.verdict, report.gpus[0].needed_is_lower_bound, report.smallest_gpu) == ("fails", True, None)
    assert "At least 30." in str(report)


def test_a_rehearsal_with_room_that_missed_the_failed_phase_gives_no_phases():
    record, roomy = on("t4", out_of_memory(phase="optimizer"), status=1), on("t4", JobStopped("time"), peak=30 * GIB)
    record.variants["roomy"] = roomy
    report = diagnose(record)
    assert report.gpus[0].needed_by_phase == {} and "At least 30." in str(report) and " 0 B" not in str(report)


def test_without_that_rehearsal_it_is_a_lower_bound():
    assert diagnose(rehearsal(out_of_memory(), status=1)).gpus[0].needed_is_lower_bound


def test_the_errors_that_the_job_recovered_from_happen_again():
    fatal = out_of_memory()
    fatal.number = 2
    record = rehearsal(out_of_memory(), OomOutcome(1, True, 0), fatal, status=1)
    assert dict(variants_of(RehearsalConfig(["python"], "t4", finds_need=True), record))["roomy"].overdraft_after == 1


def test_a_smaller_gpu_is_judged_by_its_own_figures():
    report = transfer(on("l40s", peak=10 * GIB), "l4", parse_spec("l4"))
    l4 = find_gpu("l4")
    assert (report.verdict, report.gpus[0].headroom_bytes) == ("ok", l4.capacity_bytes - l4.context_bytes - 10 * GIB)


@pytest.mark.parametrize("event", [CapacityRead(), GpuMemory(0, "train", 4, 12 * GIB, 22 * GIB, GIB)])
def test_it_needs_its_own_rehearsal_if_the_job_or_the_allocator_could_do_otherwise(event):
    assert transfer(on("l40s", event), "l4", parse_spec("l4")) is None


def test_a_price_is_for_its_spec_however_spelt_or_for_each_gpu():
    prices = split_prices(["H100=$2.50", "2xA100=3,20", "t4= .35/h"])
    assert hourly_prices(["h100:8", "a100:2", "a100", "T4"], prices) == {"h100:8": 20, "a100:2": 3.2, "T4": 0.35}


@pytest.mark.parametrize("text", ["t4", "t4=", "t4=-1", "t4=nan", "t4=1,000", "=2", "l4=2"])
def test_bad_prices(text):
    with pytest.raises(UserError):
        hourly_prices(["t4"], split_prices([text]))
