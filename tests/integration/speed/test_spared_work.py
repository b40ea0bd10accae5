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


def test_the_largest_sizes_reach_code_that_multiplies_them_late(tmp_path):
    result = check(SCRIPT, "late_use_of_a_mask", cwd=tmp_path)
    assert (result.status, [gap["code"] for gap in result.report["gaps"] if gap["blocks_ok"]]) == (
        3,
        ["synthetic_size"],
    )


@pytest.mark.parametrize("job", ["worst_batch_after_a_late_rise", "growing_slice_of_a_result", "periods_that_meet"])
def test_no_failure_hides_behind_a_shortcut(tmp_path, job):
    result = check(SCRIPT, job, cwd=tmp_path, options=["--seconds", 10])
    assert (result.status, result.report["failure"]["line"]) == (1, line_of(SCRIPT, f"# {job}")), result


def test_a_little_that_each_of_many_epochs_keeps_on_the_host_is_no_noise(tmp_path):
    result = check(SCRIPT, "little_in_each_epoch", cwd=tmp_path, options=["--ram", "8GiB", "--seconds", 20])
    assert result.status in (1, 3) and result.report["host"]["projected_pss_bytes"] > 20_000 * MIB, result


def test_suppression_compares_only_some_of_many_synthetic_boxes(tmp_path):
    result = check(SCRIPT, "many_boxes", cwd=tmp_path)
    assert 0 < int(result.output.split()[-1]) <= 2048
    assert "kept 100000" in (result.folder / "second-rehearsals/largest/output.log").read_text()


def test_actions_that_go_to_an_environment_are_no_sizes(tmp_path):
    result = check(SCRIPT, "acting", cwd=tmp_path)
    assert result.status == 0 and not (result.folder / "second-rehearsals").exists(), result


def test_a_search_decodes_photographs_where_that_reaches_their_end(tmp_path):
    for name, colour in {"usual": "black", "panorama": "white"}.items():
        Image.new("RGB", (32, 32), colour).save(tmp_path / f"{name}.jpg")
    assert check(SCRIPT, "one_panorama", cwd=tmp_path).report["failure"]["line"] == line_of(SCRIPT, "# a panorama")


def test_a_search_that_decodes_no_photographs_finds_the_outsized_one(tmp_path):
    Image.effect_noise((1024, 1024), 20).point(lambda value: value // 2).save(tmp_path / "usual.jpg", quality=100)
    Image.new("RGB", (3200, 32)).save(tmp_path / "panorama.jpg")
    result = check(SCRIPT, "one_panorama", cwd=tmp_path)
    assert result.report["failure"]["line"] == line_of(SCRIPT, "# a panorama")
