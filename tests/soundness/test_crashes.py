"""A crash after a shortened loop."""

import json
from pathlib import Path

from support import check

SCRIPT = Path(__file__).parent / "targets" / "late_crash.py"


def outcome(result):
    settings = json.loads(next(result.folder.glob("nodes/*/settings.json")).read_text())
    return result.report["verdict"], result.report["failure"]["kind"], settings["skip_mode"]


def test_a_misspelt_attribute_is_the_jobs_own_without_a_retry(tmp_path):
    result = check(SCRIPT, "misspelt", 100_000_000, cwd=tmp_path)
    assert outcome(result) == ("fails", "not_memory", "all"), result


def test_an_attribute_that_a_skipped_step_could_set_is_rehearsed_uncut(tmp_path):
    result = check(SCRIPT, "unset", 100_000_000, cwd=tmp_path, options=["--seconds", 2])
    assert outcome(result)[:2] == ("unsure", "not_memory"), result
    assert "retry_timed_out" in [gap["code"] for gap in result.report["gaps"]]
