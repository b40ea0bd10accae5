"""GPU memory that grows is never dropped with the iterations that are left out, and a bounded buffer is no leak."""

from pathlib import Path

import pytest
from support import MIB, check, line_of

SCRIPT = Path(__file__).parent / "targets" / "growth.py"


def rehearse(scenario, folder):
    return check(SCRIPT, scenario, cwd=folder, gpu="2GiB", options=["--seconds", 20])


LEAKS = ["in_a_list", "several_items_a_step", "in_a_dict", "in_a_dict_now_and_then", "over_epochs"]
BLURRED_LEAKS = ["in_a_dict_while_accumulating", "now_and_then_among_uneven_batches"]


@pytest.mark.parametrize("scenario", LEAKS + BLURRED_LEAKS)
def test_a_leak_runs_out_at_the_step_of_the_real_run(tmp_path, scenario):
    result = rehearse(scenario, tmp_path)
    report = result.report
    assert (result.status, report["failure"]["kind"]) == (1, "gpu_oom"), result
    room = 2048 * MIB - report["gpus"][0]["overhead_bytes"]
    assert report["failure"]["step"] == pytest.approx(room >> 16, rel=0.05)
    assert (result.causes[0], report["findings"][0]["evidence"]["variable"]) == ("growing_memory", "kept")
    assert report["findings"][0]["evidence"]["bytes_per_iteration"] == pytest.approx(1 << 16, rel=0.1)
    assert report["coverage"]["steps_run"] < 5000


@pytest.mark.parametrize(("steps", "kib"), [(8_000, 700), (4_000, 7_000)])
def test_a_padded_list_reserves_what_its_items_would(tmp_path, steps, kib):
    def reserved(*options):
        result = check(SCRIPT, "many_of_one_size", steps, kib, cwd=tmp_path, gpu="80GiB", options=options)
        return result.report["gpus"][0]["peak_reserved_bytes"], result.report["coverage"]["steps_run"]

    (jumped, ran), (real, _) = reserved("--seconds", 5), reserved("--full")
    assert ran < steps / 2
    assert jumped == pytest.approx(real, rel=0.03)


def test_what_follows_a_long_validation_gets_all_its_results(tmp_path):
    result = rehearse("joined_after_validation", tmp_path)
    assert (result.status, result.report["failure"]["line"]) == (1, line_of(SCRIPT, "# joined")), result


def test_a_bounded_buffer_is_filled_and_is_no_leak(tmp_path):
    result = rehearse("bounded", tmp_path)
    assert (result.status, result.output.split()) == (0, ["deque", "9000", "slice", "9000", "del", "9000"]), result
    assert 560 * MIB < result.report["gpus"][0]["peak_allocated_bytes"] < 650 * MIB


@pytest.mark.parametrize(("scenario", "mib"), [("for_an_epoch_while_accumulating", 1000), ("for_each_sample", 750)])
def test_what_one_epoch_keeps_is_counted_once(tmp_path, scenario, mib):
    result = rehearse(scenario, tmp_path)
    assert result.status == 0, result
    gpu = result.report["gpus"][0]
    assert mib * MIB < gpu["capacity_bytes"] - gpu["overhead_bytes"] - gpu["headroom_bytes"] < (mib + 100) * MIB


def test_growth_that_may_be_overwritten_is_no_firm_failure(tmp_path):
    result = rehearse("ring", tmp_path)
    assert (result.status, [gap["code"] for gap in result.report["gaps"]]) == (3, ["unconfirmed_growth"]), result


def test_what_is_kept_on_the_host_now_and_then_is_projected(tmp_path):
    report = check(SCRIPT, "on_the_host_now_and_then", cwd=tmp_path, options=["--ram", "8GiB"]).report
    assert (report["verdict"], report["failure"]["kind"]) == ("fails", "host_oom")
    evidence = report["findings"][0]["evidence"]
    assert (evidence["holder"], evidence["grown_bytes"]) == ("samples", pytest.approx(3000 * 4 * MIB, rel=0.05))
