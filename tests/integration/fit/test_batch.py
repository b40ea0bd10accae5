"""The search for a batch, through the real command."""

import sys
from pathlib import Path

from support import oomless

from oomless.record.plan_file import read_plan

TRAIN = Path(__file__).parent / "targets" / "train.py"


def fit(folder, *arguments, total=None):
    options = ["--total-batch", total] if total else []
    job = [sys.executable, TRAIN, "--batch", "{batch}", "--accumulate={accumulate}", *arguments]
    return oomless("fit", "--gpu", "2GiB", *options, "--", *job, cwd=folder)


def test_the_total_batch_is_kept_and_what_differs_is_said(tmp_path):
    result = fit(tmp_path, "--batch-norm", total=480)
    assert result.status == 0, result
    plan = read_plan(result.folder / "plan.toml")
    assert (plan.batch, plan.accumulate, plan.rehearsed) == (60, 8, True)  # 80 samples of 20 MiB leave no margin
    assert result.report["search"]["rehearsals"] <= 4
    assert [remedy["same_results"] for remedy in result.report["plan"]] == [False]
    assert "BatchNorm takes its statistics from each batch of 60" in result.stdout
    assert "--batch 60 --accumulate=8" in result.stdout


def test_a_script_that_ignores_its_batch_argument_is_named(tmp_path):
    result = fit(tmp_path, "--ignore", "batch")
    assert result.status == 3, result
    assert "ignores its batch argument: its batches have 12 samples whether {batch} is 8 or 32" in result.stdout
    assert not (result.folder / "plan.toml").exists()


def test_a_script_that_ignores_its_accumulation_argument_is_named(tmp_path):
    result = fit(tmp_path, "--ignore", "accumulate", total=480)
    assert (result.status, result.report["search"]["ignored_argument"]) == (3, "accumulate"), result
    assert "an optimizer step has 1 backward pass when {accumulate} is 3" in result.stdout
