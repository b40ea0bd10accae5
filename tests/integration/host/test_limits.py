"""RAM, /dev/shm and descriptors, against real limits."""

import sys
from pathlib import Path

import pytest
from support import COMMANDS, MIB, NO_HEAP_GAPS, check, line_of, run, under

TARGETS = Path(__file__).parent / "targets"
KEEPING = TARGETS / "keeping.py"
TRAINING_LOOP = line_of(KEEPING, "the training loop")
MIB_BATCHES = ("--width", MIB // 16)


def outcome(result):
    failure = result.report["failure"]
    return result.report["verdict"], failure and failure["kind"], result.causes


def test_kept_batches_use_up_the_descriptors(tmp_path):
    result = run(KEEPING, "--keep", "labels", "--descriptors", 200, cwd=tmp_path)
    assert outcome(result) == ("fails", "file_descriptors", ["fd_limit"]), result
    finding = result.report["findings"][0]
    assert (finding["line"], finding["evidence"]["holder"]) == (TRAINING_LOOP, "history")
    assert ".clone()" in finding["remedies"][0]["summary"]


def test_descriptors_are_projected_over_all_epochs(tmp_path):
    result = check(KEEPING, "--keep", "labels", "--descriptors", 4000, "--steps", 2500, "--epochs", 4, cwd=tmp_path)
    assert outcome(result) == ("fails", "file_descriptors", ["fd_limit"]), result
    assert result.report["failure"]["step"] == pytest.approx(4000, rel=0.15)
    assert result.report["host"]["projected_descriptors"] == pytest.approx(10_000, rel=0.15)


def test_clones_hold_no_descriptors(tmp_path):
    result = check(KEEPING, "--keep", "cloned-labels", "--descriptors", 200, cwd=tmp_path)
    assert outcome(result) == ("ok", None, []), result


def test_growth_is_projected_and_its_holder_named(tmp_path):
    arguments = ("--keep", "rows", *MIB_BATCHES, "--steps", 5000, "--epochs", 4)
    result = check(KEEPING, *arguments, cwd=tmp_path, options=("--ram", "8GiB"), env=NO_HEAP_GAPS)
    assert outcome(result) == ("fails", "host_oom", ["host_growth"]), result
    finding = result.report["findings"][0]
    assert (finding["line"], finding["evidence"]["holder"]) == (TRAINING_LOOP, "history")
    assert finding["evidence"]["grown_bytes"] == pytest.approx(20_000 * MIB, rel=0.1)
    assert result.report["failure"]["step"] == pytest.approx(7700, rel=0.15)


def test_a_bounded_history_and_predictions_that_are_let_go_do_not_pile_up(tmp_path):
    arguments = ("--keep", "last-rows", *MIB_BATCHES, "--epochs", 4, "--validation", 600)
    result = check(KEEPING, *arguments, cwd=tmp_path, options=("--ram", "2GiB"), env=NO_HEAP_GAPS)
    assert outcome(result) == ("ok", None, []), result
    host = result.report["host"]
    assert host["peak_pss_bytes"] > 800 * MIB > host["measured_pss_bytes"] - 300 * MIB


def test_a_buffer_that_is_trimmed_by_hand_is_no_leak(tmp_path):
    arguments = ("--keep", "trimmed-rows", "--width", MIB // 64, "--workers", 0, "--steps", 100_000)
    result = check(KEEPING, *arguments, cwd=tmp_path, options=("--ram", "2GiB"))
    assert outcome(result) == ("ok", None, []), result


def test_a_trimmed_buffer_is_no_leak_when_steps_are_slow_either(tmp_path):
    arguments = ("--keep", "trimmed-rows", "--width", MIB // 64, "--workers", 0, "--steps", 100_000)
    result = check(KEEPING, *arguments, "--milliseconds", 100, cwd=tmp_path, options=("--ram", "2GiB"))
    assert outcome(result) == ("ok", None, []), result


@pytest.mark.parametrize("command", [("check", "--gpu", "t4"), ("run",)], ids=COMMANDS)
def test_a_small_shm_is_named(with_small_shm, command):
    result = with_small_shm(*command, "--", sys.executable, KEEPING, "--width", 2 * MIB, "--steps", 20)
    assert outcome(result) == ("fails", "shared_memory", ["shm_too_small"]), result
    finding = result.report["findings"][0]
    assert finding["line"] == line_of(KEEPING, "    loader = DataLoader")
    assert finding["evidence"]["shm_limit_bytes"] == 16 * MIB


def test_a_bus_error_that_torch_does_not_name_is_still_shared_memory(with_small_shm):
    result = with_small_shm("run", "--", sys.executable, TARGETS / "dying.py", "SIGBUS", 2, "unnoticed")
    assert result.report["failure"]["kind"] == "shared_memory", result


def test_batches_that_fit_a_small_shm_are_counted(with_small_shm):
    result = with_small_shm("check", "--gpu", "t4", "--", sys.executable, KEEPING, *MIB_BATCHES)
    assert outcome(result) == ("ok", None, []), result
    assert 5 * MIB <= result.report["host"]["projected_shm_bytes"] <= 8 * MIB  # two for each worker, and those in hand


def test_the_oom_killer_is_foreseen_and_explained(with_small_cgroup):
    arguments = ("--keep", "rows", *MIB_BATCHES, "--workers", 0, "--steps", 5000, "--milliseconds", 4)
    result = with_small_cgroup("run", "--", sys.executable, KEEPING, *arguments)
    assert outcome(result) == ("fails", "host_oom", ["host_growth"]), result
    assert result.report["failure"]["capacity_bytes"] == 1024 * MIB
    assert result.report["findings"][0]["evidence"]["holder"] == "history"
    assert "RAM is running out" in result.stderr


@pytest.mark.parametrize(("options", "verdict"), [((), "fails"), (("--ram", "64GiB"), "unsure")])
def test_a_rehearsal_stops_before_this_machine_is_full(with_small_cgroup, options, verdict):
    filling = "import time\nkept = []\nwhile True: kept.append(b'x' * (4 << 20)); time.sleep(0.02)"
    result = with_small_cgroup("check", "--gpu", "t4", *options, "--", sys.executable, "-c", filling)
    assert result.report["verdict"] == verdict, result
    events = next(result.folder.glob("nodes/*/events.jsonl")).read_text()
    assert "JobStopped" in events and "OomKill" not in events
    assert verdict == "fails" or "ran short of RAM" in result.report["unsure_because"][0]


def test_a_bare_sigkill_is_not_blamed_on_memory(tmp_path):
    result = run(TARGETS / "dying.py", "SIGKILL", 0, cwd=tmp_path)
    assert outcome(result) == ("fails", "not_memory", []), result


@pytest.mark.parametrize("command", COMMANDS)
def test_one_huge_request(tmp_path, command):
    result = under(command, TARGETS / "dying.py", "huge", cwd=tmp_path)
    assert outcome(result) == ("fails", "host_oom", ["single_huge_request"]), result
    assert result.report["failure"]["requested_bytes"] == 4 << 50
    assert result.report["findings"][0]["line"] == line_of(TARGETS / "dying.py", "torch.empty")


def test_a_rehearsals_own_bookkeeping_is_no_growth(tmp_path):
    result = check(KEEPING.with_name("normalised.py"), cwd=tmp_path, options=("--ram", "2GiB"))
    assert outcome(result) == ("ok", None, []), result


def test_pinned_memory_counts_in_full_as_pytorch_rounds_it(tmp_path):
    result = check(TARGETS / "pinned.py", cwd=tmp_path, options=("--ram", "1GiB"))
    assert outcome(result)[:2] == ("fails", "host_oom"), result
    taken = [int(line.split()[-1]) for line in result.output.splitlines() if line.startswith("resident")]
    assert taken == [pytest.approx(size * MIB, abs=16 * MIB) for size in (4 * 256, 128)]


@pytest.mark.parametrize(("holder", "remedy"), [("cycle", "yield from loader"), ("figure", "plt.close")])
def test_a_holder_that_no_variable_leads_to_is_named(tmp_path, holder, remedy):
    script = Path(__file__).parent / "targets" / "unnamed.py"
    result = check(script, holder, cwd=tmp_path, options=["--ram", "4GiB"], env={"MPLBACKEND": "Agg"})
    finding = result.report["findings"][0]
    assert (finding["cause"], finding["line"]) == ("host_growth", line_of(script, f"# the {holder}")), result
    assert remedy in finding["remedies"][0]["summary"]
