"""What a failing job needs, through the real command."""

from pathlib import Path

import pytest
from support import check

JOBS = Path(__file__).parent / "targets" / "jobs.py"
GIB = 1 << 30


def need_of(result):
    gpu = result.report["gpus"][0]
    return gpu["needed_bytes"] / GIB, gpu["needed_is_lower_bound"]


def test_the_need_is_that_of_the_whole_job_and_the_first_failure_is_shown_before_it(tmp_path):
    result = check(JOBS, "more_later", cwd=tmp_path, need=True)
    assert (result.status, result.report["failure"]["step"]) == (1, 0), result
    assert need_of(result) == (pytest.approx(51.3, abs=0.1), False)
    assert result.report["smallest_gpu"] == "h100" and "would do is h100" in result.stdout
    assert result.stderr.startswith("Runs out of GPU memory")


def test_a_job_that_sizes_itself_sees_the_real_gpu_while_its_need_is_found(tmp_path):
    result = check(JOBS, "sizes_itself", cwd=tmp_path, need=True)
    assert "chose 8 3 14 14" in (result.folder / "second-rehearsals/roomy/output.log").read_text()
    assert need_of(result) == (pytest.approx(31.3, abs=0.1), False)


def test_a_leak_needs_what_it_has_at_the_end(tmp_path):
    assert need_of(check(JOBS, "leaks", cwd=tmp_path, options=["--seconds", 3], need=True)) == (
        pytest.approx(40.3, rel=0.02),
        False,
    )


def test_a_leak_with_no_end_has_only_a_lower_bound(tmp_path):
    result = check(JOBS, "leaks_for_ever", cwd=tmp_path, options=["--seconds", 5], need=True)
    assert need_of(result)[1] and "At least" in result.stdout, result
