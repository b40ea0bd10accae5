"""What a rehearsal cannot foresee is a gap, unless it provably allocates nothing."""

import sys
from pathlib import Path

import pytest
from support import check, oomless

from oomless import explain

SCRIPT = Path(__file__).parent / "targets" / "doubts.py"
MARKED = [number for number, line in enumerate(SCRIPT.read_text().splitlines(), 1) if "# gap" in line]


def blocking(result):
    return sorted({gap["line"] for gap in result.report["gaps"] if gap["blocks_ok"]})


def test_logging_saving_guards_and_unused_options_are_no_gaps(tmp_path):
    result = check(SCRIPT, "harmless", cwd=tmp_path)
    assert result.status == 0, result
    assert result.report["coverage"]["steps_total"] == 100_000
    assert "of 100,000 were rehearsed" in result.stdout


def test_each_untaken_branch_that_may_allocate_is_a_gap_until_it_is_assumed(tmp_path):
    assumed = [f"--assume=targets/doubts.py:{MARKED[0]}", "--assume=doubts.py:1"]
    jobs = ["harmful", "unreadable_size", "size_from_a_schedule", "idle_optimizer"]
    result = check(SCRIPT, *jobs, cwd=tmp_path, options=assumed)
    assert (result.status, blocking(result)) == (3, MARKED[1:]), result
    assert [gap["line"] for gap in result.report["gaps"] if gap["assumed"]] == MARKED[:1]
    assert f"doubts.py:{MARKED[0]} is assumed" in result.stdout and "doubts.py:1 matches no gap" in result.stdout
    assert explain(result.folder).unsure_because == result.report["unsure_because"]


@pytest.mark.parametrize("place", ["train.py", "train.py:0", ":12", "train.py:twelve"])
def test_a_place_without_a_line_is_a_usage_error(tmp_path, place):
    result = oomless("check", "--gpu", "t4", "--assume", place, "--", sys.executable, SCRIPT, cwd=tmp_path)
    assert (result.status, "such as train.py:120" in result.stderr) == (2, True), result
