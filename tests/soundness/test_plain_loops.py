"""Loops that no DataLoader drives."""

import re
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
        "called branch",
        "late step of a billion",
        "milestone",
        "last epoch",
    ],
)
def test_late_code_is_reached(reachable, place):
    assert f"reached {place}\n" in reachable.output


def test_code_that_the_real_run_never_reaches_is_not_run(reachable):
    assert "beyond the end" not in reachable.output


def test_the_largest_random_scale_is_rehearsed(reachable):
    assert max(map(int, re.findall(r"scale (\d+)", reachable.output))) >= 9990  # of 9999


def test_a_loop_over_parameters_runs_in_full(reachable):
    assert "averaged 301\n" in reachable.output


def test_the_largest_of_a_list_of_batches_is_rehearsed(reachable):
    assert "rows 4096" in reachable.output


def test_steady_loops_are_ok_and_skipped_epochs_are_listed(reachable):
    assert reachable.status == 0, reachable
    assert any("of 100,000 iterations" in text for text in reachable.report["not_reached"])


def test_the_clock_is_moved_on_to_a_branch_that_waits_for_it(reachable):
    assert "reached an hour\n" in reachable.output
    assert any(f"plain_loops.py:{line_of(SCRIPT, '# hourly')}" in line for line in reachable.report["method"])


@pytest.mark.parametrize(("job", "verdict"), [("hourly_for_ever", "fails"), ("hourly_while_there_is_data", "unsure")])
def test_a_failure_on_the_clock_is_firm_only_if_the_run_must_last_that_long(tmp_path, job, verdict):
    result = check(SCRIPT, job, cwd=tmp_path)
    assert (result.report["verdict"], result.report["failure"]["kind"]) == (verdict, "gpu_oom"), result


def test_a_value_with_no_formula_is_worked_out_anew_before_the_last_step(tmp_path):
    result = check(SCRIPT, "size_from_a_learning_rate", cwd=tmp_path)
    assert result.report["verdict"] == "fails", result


def test_a_loop_without_end_is_stopped_once_it_repeats(tmp_path):
    result = check(SCRIPT, "never_ends", cwd=tmp_path)
    assert result.status == 0, result
    assert "no end" in result.report["not_reached"][0]


def test_steps_that_were_left_out_are_counted_once(tmp_path):
    result = check(SCRIPT, "fails_after_the_loop", cwd=tmp_path)
    assert result.report["failure"]["step"] == 30_000, result
    assert result.report["coverage"]["steps_total"] == 30_000 > 10 * result.report["coverage"]["steps_run"]
