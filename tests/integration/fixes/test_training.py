"""Fixes on the GPU keep weights, buffers and batches bit for bit, or are declined, or fail loudly."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import OLD_PYTHON, check, line_of, needs_old_python, oomless

from oomless.probe.events.fixes import FixApplied, FixCost, FixDeclined, FixFailed
from oomless.record.plan import Plan, Site
from oomless.record.plan_file import write_plan
from oomless.record.reader import read_record

SCRIPT = Path(__file__).parent / "targets" / "training.py"
TRAINING = ["plain", "autocast", "strided", "jitter", "switched", "checkpointed", "distributed", "parallel", "effects"]
OTHERS = ["kernels_chosen", "validate", "both_phases", "resume", "loaded_directly", "whole_model"]
LOUD = ["argument_changed_later", "saliency", "input_changed_later", "saved_changed_later"]
EFFECTS = {
    "Spectral": "spectral norm",
    "Counting": "changes Effect.calls",
    "Talking": "talks to other replicas",
    "Logging": "changes `CALLS`",
    "Drawing": "changes Effect.generator",
    "Shrinking": "changes a parameter in place",
    "InPlace": "changes an argument",
}


def site(mark):
    line = line_of(SCRIPT, mark)
    return Site(str(SCRIPT), line, SCRIPT.read_text().splitlines()[line - 1].strip())


BLOCKS = ["Net.body[0:4]", "Net.body[4:11]", "Net.middle"]
PLAN = Plan(
    drop_graph=[site(f"# drop: {name}") for name in ("direct", "called", "both phases", "needed")],
    load_to_cpu=[site("# load")],
    recompute=[*BLOCKS, "Net.absent", "Graphs.middle", "Residual.middle", *(f"{name}.middle" for name in EFFECTS)],
    expandable_segments=True,
)


class Outcome:
    def __init__(self, folder, plan, scenarios, env=None):
        write_plan(plan or Plan(), folder / "plan.toml")
        options = ["--full", "--values", "all", *(["--plan", "plan.toml"] if plan else [])]
        self.result = check(SCRIPT, "cuda", *scenarios, cwd=folder, gpu="8GiB:2", options=options, env=env)
        self.digests = dict(re.findall(r"^RESULT (\w+) (.*)$", self.result.output, re.MULTILINE))
        assert list(self.digests) == scenarios, self.result
        self.record = read_record(self.result.folder)

    def targets(self, kind, fix):
        return {event.target: getattr(event, "reason", "") for event in self.record.of(kind) if event.fix == fix}


@pytest.fixture(scope="module")
def unfixed(tmp_path_factory):
    return Outcome(tmp_path_factory.mktemp("unfixed"), None, TRAINING + OTHERS + LOUD)


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return Outcome(tmp_path_factory.mktemp("fixed"), PLAN, TRAINING + OTHERS + LOUD)


@pytest.fixture(scope="module")
def offloaded(tmp_path_factory):
    """With little recomputing, which would keep most activations from the offloader."""
    plan = Plan(offload_above=0, recompute=["Net.body[4:8]"], expandable_segments=True)
    own = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}
    return Outcome(tmp_path_factory.mktemp("offloaded"), plan, TRAINING, own)


@pytest.mark.parametrize("scenario", TRAINING + OTHERS)
def test_results_are_identical_under_the_other_fixes(unfixed, fixed, scenario):
    assert "raised" not in unfixed.digests[scenario]
    assert fixed.digests[scenario] == unfixed.digests[scenario]


@pytest.mark.parametrize("scenario", TRAINING)
def test_results_are_identical_with_every_activation_offloaded(unfixed, offloaded, scenario):
    assert offloaded.digests[scenario] == unfixed.digests[scenario]


def test_the_fixes_really_applied(fixed, offloaded):
    assert set(fixed.targets(FixApplied, "recompute")) == {*BLOCKS, "Graphs.middle", "Residual.middle"}
    assert len(fixed.targets(FixApplied, "drop_graph")) == 4
    assert fixed.targets(FixApplied, "load_to_cpu") and fixed.targets(FixApplied, "expandable_segments")
    assert fixed.record.of(FixCost)[-1].recomputed_blocks > 50
    cost = offloaded.record.of(FixCost)[-1]
    assert cost.offloading_passes == cost.passes - 1 and cost.moved_bytes > cost.passes << 20
    assert any("Activation checkpointing runs" in note for note in fixed.result.report["notes"])


@pytest.mark.parametrize("model", EFFECTS)
def test_a_block_with_side_effects_is_declined(fixed, model):
    assert EFFECTS[model] in fixed.targets(FixDeclined, "recompute")[f"{model}.middle"]


def test_other_unmet_preconditions_are_declined(fixed, offloaded):
    assert "its own hooks" in offloaded.targets(FixDeclined, "offload_above")["Net"]
    assert "has its own" in offloaded.targets(FixDeclined, "expandable_segments")[""]
    assert "checkpoints it itself" in fixed.targets(FixDeclined, "recompute")["Net.body[0:4]"]
    assert "no such module" in fixed.targets(FixDeclined, "recompute")["Net.absent"]
    assert list(fixed.targets(FixDeclined, "drop_graph")) == [f"training.py:{site('# drop: both').line}"]
    assert list(fixed.targets(FixDeclined, "load_to_cpu").values()) == ["it holds tensors inside a Net"]


def test_a_lost_gradient_fails_loudly_even_if_the_script_swallows_it(unfixed, fixed):
    for scenario, fix in (
        ("saliency", "drop_graph"),
        ("input_changed_later", "recompute"),
        ("argument_changed_later", "recompute"),
    ):
        assert "raised" not in unfixed.digests[scenario]
        assert fixed.digests[scenario].startswith(f"raised oomless: {fix} cannot be applied")
        assert fixed.targets(FixFailed, fix)
    assert fixed.result.report["verdict"] != "ok"


def test_autograd_still_catches_a_saved_tensor_changed_in_place(unfixed, fixed):
    for outcome in (unfixed, fixed):
        assert "modified by an inplace operation" in outcome.digests["saved_changed_later"]


@needs_old_python
def test_results_are_identical_on_the_oldest_python_and_torch(tmp_path):
    job = [OLD_PYTHON, SCRIPT, "cpu", "plain", "autocast", "jitter", "distributed", "effects", "validate"]
    write_plan(PLAN, tmp_path / "plan.toml")
    result = oomless("run", "--plan", "plan.toml", "--", *job, cwd=tmp_path)
    before = subprocess.check_output(job, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    assert result.stdout == before and "raised" not in before
    record = read_record(result.folder)
    assert {event.fix for event in record.of(FixApplied)} == {"recompute", "drop_graph"}
    assert any("they need torch 2.1" in event.reason for event in record.of(FixDeclined))
