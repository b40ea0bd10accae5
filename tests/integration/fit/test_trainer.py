"""The Hugging Face Trainer: advice in its terms, its switches in a plan, and the search among them."""

import re
import sys
from pathlib import Path

import pytest
from support import oomless, run

from oomless.probe.events.fixes import FixApplied, FixDeclined
from oomless.record.plan import Plan
from oomless.record.plan_file import read_plan, write_plan
from oomless.record.reader import read_record

SCRIPT = Path(__file__).parent / "targets" / "trainer.py"


def test_fit_takes_its_checkpointing_and_shows_what_else_fits(tmp_path):
    result = oomless("fit", "--gpu", "1600MiB", "--", sys.executable, SCRIPT, "too_large", cwd=tmp_path)
    assert result.status == 0, result
    assert read_plan(result.folder / "plan.toml").remedies() == Plan(gradient_checkpointing=True).remedies()
    (chosen,), (other,) = (
        [each for each in result.report["options"] if each["chosen"] is flag] for flag in (True, False)
    )
    assert (chosen["same_results"], other["same_results"], other["verdict"]) == (True, False, "ok")
    assert read_plan(Path(other["plan_file"])).micro_batch == 2 and "Tried" in result.stdout
    state = result.report["gpus"][0]["model_state"]
    adapters = 4 * 2 * 8 * (4 * 128 + 3 * (64 + 8192))
    frozen = 4 * (2 * 4096 * 64 + 2 * (4 * 64 * 64 + 3 * 64 * 8192))
    expected = {"parameters": frozen + adapters, "gradients": adapters, "optimizer_state": 2 * adapters}
    assert state == pytest.approx(expected, rel=0.02)


def test_gathered_logits_are_blamed_on_its_options_and_not_on_its_variables(tmp_path):
    report = run(SCRIPT, "gathers_logits", cwd=tmp_path, gpu="2GiB").report
    (finding,) = report["findings"]
    assert finding["cause"] == "growing_memory" and "of logits" in finding["details"][-1]
    assert "eval_accumulation_steps" in str(finding["remedies"]) and "tensor1" not in str(finding)


def test_its_switches_keep_results_bit_for_bit_or_are_declined(tmp_path):
    def under(name, plan):
        (tmp_path / name).mkdir()
        write_plan(plan, tmp_path / name / "plan.toml")
        result = run(SCRIPT, "digests", cwd=tmp_path / name, options=["--plan", "plan.toml"])
        assert result.status == 0, result
        loss = [float(each) for each in re.search("LOSS (.*)", result.stdout)[1].split()]
        return re.findall(r"RESULT \w+ (\w+) (\w+)", result.stdout), loss, read_record(result.folder)

    before, loss, _ = under("none", Plan())
    after, same_loss, record = under("same", Plan(gradient_checkpointing=True, eval_accumulation=True))
    assert after == [(before[0][0], "True"), (before[1][0], "False")] and same_loss == loss
    assert {each.fix for each in record.of(FixApplied)} == {"gradient_checkpointing", "eval_accumulation"}
    reasons = {each.fix: each.reason for each in record.of(FixDeclined)}
    assert "BatchNorm" in reasons["gradient_checkpointing"] and "has set it" in reasons["eval_accumulation"]

    _, near_loss, record = under("near", Plan(micro_batch=2, chunked_loss=True, eval_batch=3))
    assert near_loss == [pytest.approx(loss[0], rel=1e-5), loss[1], 2]
    assert {each.fix for each in record.of(FixApplied)} == {"micro_batch", "chunked_loss", "eval_batch"}
