"""Each GPU cause on a program that has it, and none on near misses."""

from pathlib import Path

import pytest
from support import COMMANDS, MIB, check, line_of, oomless, run, under

SCRIPT = Path(__file__).parent / "targets" / "gpu_causes.py"

# The scenario, its cause, the mark on the line to blame, the phase, and what the report must say.
CASES = [
    ("too_large", "too_large", "# the step", "train", "this model has BatchNorm"),
    ("weights_too_large", "too_large", "10 if NEAR else 40", "setup", "whatever the batch"),
    ("single_huge_request", "single_huge_request", "# the broadcast", "setup", "37.3 GiB"),
    ("large_sample", "large_sample", "# the step", "train", "Sample 4 has shape [60000, 1]"),
    ("fragmentation", "fragmentation", "# in one piece", "setup", "expandable_segments"),
    ("other_process", "other_process", "# the step", "train", "They hold 900 MiB"),
    ("optimizer_state", "optimizer_state", "# the update", "optimizer", "parameters 512 MiB"),
    ("checkpoint_load", "checkpoint_load", "# the load", "train", "160 MiB still held by `state`"),
    ("validation", "validation", "# the large validation", "validation", "[250000, 1]"),
    ("eval_keeps_graph", "eval_keeps_graph", "# the unused graph", "validation", "`scores`"),
    ("gradients_in_validation", "validation", "autograd.grad(model", "validation", "Training fits"),
    ("growing_memory", "growing_memory", "# the leak", "train", "`self.history["),
    ("swallowed_oom", "swallowed_oom", "# the first catch", "train", "Sample 2"),
    ("swallowed_without_loader", "swallowed_oom", "# the other catch", "train", "without the batch"),
    ("swallowed_in_backward", "swallowed_oom", "# the catch around backward", "train", "without the batch"),
    ("in_a_gradient_penalty", "too_large", "# the penalty", "train", "smaller batch"),
    ("memory_fraction", "memory_fraction", "# the cap", "train", "410 MiB allowed"),
]
# A rehearsal changes nothing about these, so they are only run.
ALIKE = ("too_large", "weights_too_large", "single_huge_request", "optimizer_state", "validation", "memory_fraction")
ALIKE += ("gradients_in_validation", "in_a_gradient_penalty", "eval_keeps_graph")
RUNS = [(command, *case) for case in CASES for command in COMMANDS if command == "run" or case[0] not in ALIKE]
NO_SMALLER_BATCH = ("weights_too_large", "other_process", "optimizer_state", "growing_memory", "checkpoint_load")


@pytest.mark.parametrize(
    ("command", "scenario", "cause", "mark", "phase", "words"), RUNS, ids=[f"{each[1]}-{each[0]}" for each in RUNS]
)
def test_the_cause_and_the_line_are_named(tmp_path, command, scenario, cause, mark, phase, words):
    result = under(command, SCRIPT, scenario, cwd=tmp_path, gpu="2GiB")
    verdict = "unsure" if (command, cause) == ("check", "fragmentation") else "fails"
    failure, findings = result.report["failure"], result.report["findings"]
    assert (result.report["verdict"], failure["kind"], failure["phase"]) == (verdict, "gpu_oom", phase), result
    assert (findings[0]["cause"], findings[0]["line"]) == (cause, line_of(SCRIPT, mark)), result
    assert words in " ".join((result.stdout + result.stderr).split()), result
    if scenario in NO_SMALLER_BATCH:
        assert "smaller batch" not in str(findings)


@pytest.mark.parametrize("command", COMMANDS)
def test_near_misses_and_recovered_errors_get_no_finding(tmp_path, command):
    scenarios = ",".join(case[0] for case in CASES if case[0] not in ("checkpoint_load", "other_process"))
    result = under(command, SCRIPT, f"checkpoint_load,{scenarios}", "near", cwd=tmp_path, gpu="2GiB")
    assert (result.status, result.report["failure"], result.causes) == (0, None, []), result
    assert any("recovered" in note for note in result.report["notes"])


def test_a_fit_that_fragmentation_decides_is_too_close_to_call_until_segments_expand(tmp_path):
    result = check(SCRIPT, "fits_by_luck", cwd=tmp_path, gpu="2GiB")
    assert (result.status, [gap["code"] for gap in result.report["gaps"]]) == (3, ["fragmentation_decides"]), result
    assert result.report["headline"].startswith("Too close to call")
    settled = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    assert check(SCRIPT, "fits_by_luck", cwd=tmp_path, gpu="2GiB", env=settled).status == 0


def test_a_small_neighbour_is_no_finding(tmp_path):
    result = run(SCRIPT, "other_process", "near", cwd=tmp_path, gpu="2GiB")
    assert (result.report["verdict"], result.causes) == ("ok", []), result


def test_a_rehearsal_splits_the_gpu_by_category_line_module_and_variable(tmp_path):
    result = check(SCRIPT, "eval_keeps_graph", cwd=tmp_path, gpu="2GiB", options=["--full", "--snapshot"])
    assert result.causes == ["eval_keeps_graph"], result
    failure, parts, holders = result.report["failure"], result.report["gpus"][0]["breakdown"], result.report["holders"]
    assert sum(parts.values()) + failure["free_bytes"] == 2048 * MIB
    assert (parts["contexts"], parts["other_processes"]) == (400 * MIB, 0)
    assert [parts["parameters"], parts["gradients"]] == pytest.approx([32 * MIB] * 2, rel=0.02)
    assert any(holder["name"] == "scores" and holder["bytes"] > 1000 * MIB for holder in holders)
    assert any(holder["line"] == line_of(SCRIPT, "# the unused graph") for holder in holders)
    assert any(holder["module"] == "model.1" for holder in holders)
    (snapshot,) = result.folder.glob("nodes/*/snapshot-*.pickle")
    requested = oomless("explain", snapshot, cwd=snapshot.parent).report["failure"]["requested_bytes"]
    assert requested == pytest.approx(failure["requested_bytes"], abs=2 * MIB)  # one is rounded up to a segment


def test_a_dropped_batch_is_seen_where_torch_has_no_observer(tmp_path):
    result = run(SCRIPT, "without_observer", cwd=tmp_path, gpu="2GiB")
    assert (result.status, result.causes[:1]) == (0, ["swallowed_oom"]), result
