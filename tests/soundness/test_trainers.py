"""Loops that belong to Lightning and to Hugging Face's Trainer."""

from pathlib import Path

import pytest
from support import check

SCRIPT = Path(__file__).parent / "targets" / "trainers.py"


@pytest.mark.parametrize(
    ("trainer", "sign"), [("lightning", "validated after training: True"), ("hugging_face", "validated at step 5000")]
)
def test_a_long_job_reaches_its_validation_and_its_end(tmp_path, trainer, sign):
    result = check(SCRIPT, trainer, cwd=tmp_path, options=["--seconds", 20])
    assert result.status == 0, result
    assert sign in result.output
    assert "finished" in result.output
    assert {"train", "optimizer", "validation", "save"} <= set(result.report["gpus"][0]["phases"])
