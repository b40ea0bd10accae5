"""Loops that no DataLoader drives."""

from pathlib import Path

import pytest
from support import check, line_of

SCRIPT = Path(__file__).parent / "targets" / "plain_loops.py"


@pytest.fixture(scope="module")
def reachable(tmp_path_factory):
    return check(SCRIPT, "reachable", cwd=tmp_path_factory.mktemp("reachable"), options=["--seconds", 200])


@pytest.mark.parametrize(
    "place",
    [
        "loop variable",
        "after the loop",
        "nested branch",
        "attribute 900000",
        "after the while loop",
        "step 450000 in epoch 4",
        "after the break",
        "late step of a while loop",
        "milestone",
        "last epoch",
    ],
)
def test_late_code_is_reached(reachable, place):
    assert f"reached {place}\n" in reachable.output


def test_code_that_the_real_run_never_reaches_is_not_run(reachable):
    assert "beyond the end" not in reachable.output


def test_the_largest_random_scale_is_rehearsed(reachable):
    assert "scale 9999\n" in reachable.output


def test_a_loop_over_parameters_runs_in_full(reachable):
    assert "averaged 301\n" in reachable.output


def test_the_largest_of_a_list_of_batches_is_rehearsed(reachable):
    assert "rows 4096" in reachable.output


def test_steady_loops_are_ok_and_skipped_epochs_are_listed(reachable):
    assert reachable.status == 0, reachable
    assert any("of 100,000 iterations" in text for text in reachable.report["not_reached"])


def test_a_branch_on_the_clock_makes_it_unsure_and_is_named(tmp_path):
    result = check(SCRIPT, "by_the_clock", cwd=tmp_path, options=["--seconds", 15])
    assert result.status == 3, result
    assert f"plain_loops.py:{line_of(SCRIPT, '# hourly')}" in " ".join(result.report["unsure_because"])


def test_a_branch_behind_a_rare_call_is_reached_or_named(tmp_path):
    result = check(SCRIPT, "branch_behind_a_call", cwd=tmp_path)
    named = f"plain_loops.py:{line_of(SCRIPT, '# behind a call')}" in " ".join(result.report["unsure_because"])
    assert named or "reached called branch" in result.output, result


def test_a_loop_without_end_is_stopped_once_it_repeats(tmp_path):
    result = check(SCRIPT, "never_ends", cwd=tmp_path)
    assert result.status == 0, result
    assert "no end" in result.report["not_reached"][0]


@pytest.mark.parametrize("scenario", ["leak", "leak_until_a_break"])
def test_growth_is_projected_over_the_real_length(tmp_path, scenario):
    result = check(SCRIPT, scenario, cwd=tmp_path, gpu="8GiB", options=["--seconds", 8])
    failure, finding = result.report["failure"], result.report["findings"][0]
    assert (result.status, failure["kind"], failure["projected"]) == (1, "gpu_oom", True)
    assert failure["step"] == pytest.approx((8192 - 400 - 20) * 256, rel=0.01)  # 4 KiB a step
    assert "of 3,000,00" in result.report["headline"]
    assert (finding["cause"], finding["evidence"]["variable"]) == ("growing_memory", "kept")


def test_a_buffer_that_fills_up_is_not_growth(tmp_path):
    result = check(SCRIPT, "bounded", cwd=tmp_path, gpu="8GiB")
    assert result.status == 0, result


def test_steps_that_were_left_out_are_counted_once(tmp_path):
    result = check(SCRIPT, "fails_after_the_loop", cwd=tmp_path)
    assert result.report["failure"]["step"] == pytest.approx(30_000, abs=1), result


def test_a_branch_that_no_rising_count_can_reach_is_no_doubt(tmp_path):
    result = check(SCRIPT, "sizes_that_happen_to_rise", cwd=tmp_path)
    assert result.status == 0, result
