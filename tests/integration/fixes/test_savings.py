"""The fixes free the memory that they are meant to, and the survey predicts how much."""

import re
import sys
from pathlib import Path

import pytest
from support import MIB, line_of

from oomless.diagnose import blocks, fixes
from oomless.diagnose.records import diagnose
from oomless.probe.events.fixes import FixCost
from oomless.record.plan import Plan, Site
from oomless.rehearse.config import RehearsalConfig
from oomless.rehearse.process import rehearse

SCRIPT = Path(__file__).parent / "targets" / "large.py"
SAVED = 25 * 128 * MIB  # the input, and two tensors for each of twelve layers


def rehearsed(folder, plan, *arguments):
    record = rehearse(RehearsalConfig([sys.executable, str(SCRIPT), *arguments], "3GiB", full=True, plan=plan), folder)
    peaks = re.findall(r"PEAK (\w+) (\d+)", (folder / "output.log").read_text())
    return record, {name: int(peak) for name, peak in peaks}


def site(text):
    return Site(str(SCRIPT), line_of(SCRIPT, text), text)


def test_the_survey_measures_a_batch_that_does_not_fit_and_its_blocks_make_it_fit(tmp_path):
    survey, _ = rehearsed(tmp_path, Plan(survey=True))
    assert blocks.saved_bytes(survey) == pytest.approx(SAVED, rel=0.001)
    choice = blocks.choose_blocks(survey, 1500 * MIB)
    assert choice.freed_bytes >= 1500 * MIB and choice.recomputed_bytes < 0.7 * SAVED
    record, peaks = rehearsed(tmp_path, Plan(recompute=choice.blocks))
    assert diagnose(record).verdict == "ok"
    assert 0 <= peaks["train"] - (SAVED - choice.freed_bytes) // MIB < 450  # gradients in flight
    assert fixes.applied_fixes(record) == {"recompute": set(choice.blocks)}


def test_only_the_large_batch_is_offloaded_and_graph_and_checkpoint_stay_off_the_gpu(tmp_path):
    plan = Plan(offload_above=1024 * MIB, drop_graph=[site("model.forward(")], load_to_cpu=[site("torch.load(")])
    record, peaks = rehearsed(tmp_path, plan, "more")
    assert peaks["train"] < 1600 and peaks["validate"] < 600 and peaks["resume"] < 64
    cost = record.of(FixCost)[-1]
    assert (cost.passes, cost.offloading_passes) == (4, 1)
    assert fixes.extra_host_bytes(record) == pytest.approx(SAVED - 1024 * MIB, abs=256 * MIB)
    assert cost.moved_bytes == 2 * cost.peak_host_bytes
    assert "needed in 1 of 4" in fixes.costs(record)[0]
