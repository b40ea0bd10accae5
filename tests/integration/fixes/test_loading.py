"""Fixes on the host keep weights, buffers and batches bit for bit, or are declined, or fail loudly."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import OLD_PYTHON, check, needs_old_python, oomless

from oomless.probe.events.fixes import FixApplied, FixDeclined
from oomless.probe.events.job import CardOverhead
from oomless.record.reader import read_record

TARGETS = Path(__file__).parent / "targets"
SAME = [
    "wrapped",
    "item_changed",
    "shuffled",
    "parts_changed_later",
    "changed_through_alias",
    "changed_through_global",
    "used_as_a_list",
    "foreign_items",
    "many_descriptors",
]


def digests(output):
    return dict(re.findall(r"^RESULT (\w+) (.*)$", output, re.MULTILINE))


def planned(folder, method, scenarios, limit, python=sys.executable):
    (folder / "plan.toml").write_text("share_datasets = true\nraise_descriptor_limit = true\n")
    job = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", python, TARGETS / "loading.py", method, *scenarios]
    return oomless("run", "--plan", "plan.toml", "--", *job, cwd=folder)


@pytest.fixture(scope="module")
def unfixed():
    command = [sys.executable, TARGETS / "loading.py", "fork", *SAME, "aliased_item_changed"]
    return digests(subprocess.check_output(command, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"}))


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return planned(tmp_path_factory.mktemp("fixed"), "fork", [*SAME, "aliased_item_changed"], "-S -n 128")


@pytest.mark.parametrize("scenario", SAME)
def test_results_are_identical(unfixed, fixed, scenario):
    assert "raised" not in unfixed[scenario]
    assert digests(fixed.output).get(scenario) == unfixed[scenario], fixed


def test_containers_were_shared_or_left_alone_with_a_reason(fixed):
    record = read_record(fixed.folder)
    shared = {event.target: event.detail for event in record.of(FixApplied) if event.fix == "share_datasets"}
    parts = "dataset.dataset.datasets"
    assert shared[f"{parts}[0].rows"] == shared[f"{parts}[2].sizes"] == ""
    assert "for workers only" in shared[f"{parts}[2].index.by_name"]
    reasons = " ".join(event.reason for event in record.of(FixDeclined))
    assert "it holds a set" in reasons and "the script changes it" in reasons


def test_a_change_that_another_container_would_miss_fails_loudly(unfixed, fixed):
    assert "raised" not in unfixed["aliased_item_changed"]
    assert "share_datasets cannot be applied" in digests(fixed.output)["aliased_item_changed"]
    assert fixed.report["verdict"] != "ok"


def test_the_descriptor_limit_is_raised(fixed):
    assert int(re.search(r"LIMIT (\d+)", fixed.output)[1]) > 128


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_other_start_methods_give_the_same_results_and_a_hard_limit_stays(tmp_path, unfixed, method):
    result = planned(tmp_path, method, ["wrapped"], "-n 512")
    assert digests(result.output) == {"wrapped": unfixed["wrapped"]}, result
    assert any("already at the hard limit of 512" in note for note in result.report["notes"])


def test_workers_open_no_context_and_fail_loudly_if_they_need_one(tmp_path):
    script, options = TARGETS / "worker_tensors.py", ["--full", "--values", "all"]
    (tmp_path / "plan.toml").write_text("keep_cuda_out_of_workers = true\n")

    def outcome(*arguments, plan=()):
        result = check(script, *arguments, cwd=tmp_path, options=[*options, *plan])
        contexts = max(event.contexts for event in read_record(result.folder).of(CardOverhead))
        return digests(result.output)["weights"], contexts, result.output, result.causes

    before, after = outcome(), outcome("use", plan=["--plan", "plan.toml"])
    assert (before[1], after[1]) == (2, 1)
    assert after[0] == before[0]
    assert "worker_cuda_context" in before[3] and "worker_cuda_context" not in after[3]
    assert "keep_cuda_out_of_workers cannot be applied to the dataset" in after[2]


@needs_old_python
def test_results_are_identical_on_the_oldest_python_and_torch(tmp_path):
    scenarios = ["wrapped", "shuffled", "used_as_a_list"]
    command = [OLD_PYTHON, TARGETS / "loading.py", "fork", *scenarios]
    before = subprocess.check_output(command, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    result = planned(tmp_path, "spawn", scenarios, "-S -n 128", OLD_PYTHON)
    assert digests(result.output) == digests(before) and "raised" not in before
    assert any("is shared as one copy" in note for note in result.report["notes"])


def test_random_aliasing_and_changes_give_the_same_results_or_fail_loudly(tmp_path):
    (tmp_path / "plan.toml").write_text("share_datasets = true\n")
    seeds = [*range(14), 16, 47, 67, 89, 204, 374]  # the last change an item through a part that is not shared
    job = [sys.executable, TARGETS / "aliasing.py", "fork", *map(str, seeds)]
    plain = digests(subprocess.check_output(job, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"}))
    result = oomless("run", "--plan", "plan.toml", "--", *job, cwd=tmp_path)
    kept = {seed: digest for seed, digest in digests(result.stdout).items() if digest != "refused"}
    assert kept.items() <= plain.items() and len(kept) >= 12, result
    assert {event.detail == "" for event in read_record(result.folder).of(FixApplied)} == {True, False}
