"""What a rehearsal leaves out to save time, and that no failure hides there. These count work, and time nothing."""

from pathlib import Path

import pytest
from PIL import Image
from support import MIB, check, line_of

SCRIPT = Path(__file__).parent / "targets" / "spared.py"


@pytest.mark.parametrize(
    ("job", "mark", "step"),
    [("module_that_begins_to_count", "# late in a module", 120_000), ("late_micro_batch", "# late in a step", 6_251)],
)
def test_a_counter_is_followed_into_what_is_spared(tmp_path, job, mark, step):
    failure = check(SCRIPT, job, cwd=tmp_path).report["failure"]
    assert (failure["line"], failure["step"]) == (line_of(SCRIPT, mark), pytest.approx(step, abs=1))


def test_most_steps_run_only_their_first_and_last_micro_batches(tmp_path):
    result = check(SCRIPT, "micro_batches", cwd=tmp_path)
    assert result.status == 0, result
    first, middle, last = (result.output.count(f"micro-batch {number}") for number in (0, 4, 7))
    assert first == last == result.report["coverage"]["steps_run"] > 2 * middle


def test_a_leak_in_micro_batches_keeps_its_rate(tmp_path):
    failure = check(SCRIPT, "leak_in_micro_batches", cwd=tmp_path, options=["--seconds", 10]).report["failure"]
    assert failure["step"] == pytest.approx(14.4 * 1024 / 0.5, rel=0.03)  # a T4's free MiB, by those of a step


def test_a_module_that_begins_to_read_gets_its_values_back(tmp_path):
    assert "rows 100" in check(SCRIPT, "read_in_a_module", cwd=tmp_path).output


def test_slow_workers_do_not_fill_their_queues_but_those_are_counted(tmp_path):
    result = check(SCRIPT, "slow_loader", cwd=tmp_path)
    assert result.status == 0, result
    assert result.output.count("loaded") < 6 * 8 * 8 / 2
    assert result.report["host"]["projected_shm_bytes"] == pytest.approx(6 * 8 * 8 * MIB, rel=0.15)


def test_a_checkpoint_takes_no_disk_for_synthetic_tensors_and_loads(tmp_path):
    assert "saved 64 0 [7, 8]" in check(SCRIPT, "checkpoint", cwd=tmp_path).output


def test_a_loader_that_ends_its_own_epochs_still_validates_in_later_ones(tmp_path):
    assert check(SCRIPT, "late_validation", cwd=tmp_path).report["failure"]["phase"] == "validation"


def test_the_largest_sizes_are_rehearsed_no_further_once_they_leave_room(tmp_path):
    result = check(SCRIPT, "roomy_mask", cwd=tmp_path)
    assert result.status == 0 and "second half" in result.output, result
    second = "".join(path.read_text() for path in result.folder.glob("second-rehearsals/largest/nodes/*/*.jsonl"))
    assert '"reason":"answered","detail":"room"' in second


def test_suppression_compares_only_some_of_many_synthetic_boxes(tmp_path):
    result = check(SCRIPT, "many_boxes", cwd=tmp_path)
    assert 0 < int(result.output.split()[-1]) <= 2048
    assert "kept 100000" in (result.folder / "second-rehearsals/largest/output.log").read_text()


def test_actions_that_go_to_an_environment_are_no_sizes(tmp_path):
    result = check(SCRIPT, "acting", cwd=tmp_path)
    assert result.status == 0 and not (result.folder / "second-rehearsals").exists(), result


def test_a_search_that_decodes_no_photographs_finds_the_outsized_one(tmp_path):
    for name, width in {"usual": 32, "panorama": 3200}.items():
        Image.new("RGB", (width, 32)).save(tmp_path / f"{name}.jpg")
    result = check(SCRIPT, "one_panorama", cwd=tmp_path)
    assert result.report["failure"]["line"] == line_of(SCRIPT, "# a panorama")
