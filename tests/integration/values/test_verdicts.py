"""A verdict never rests on a branch that synthetic values decided, and printing them is no such branch."""

from pathlib import Path

import pytest
from support import check, line_of

SCRIPT = Path(__file__).parent / "targets" / "stopping.py"


def place(text):
    return f"stopping.py:{line_of(SCRIPT, text)} "


@pytest.mark.parametrize("options", [["--full"], []], ids=["in full", "shortened"])
def test_only_loops_that_synthetic_values_ended_are_doubts(tmp_path, options):
    result = check(SCRIPT, "healthy", "patience", "counted_patience", "goal", "converge", cwd=tmp_path, options=options)
    doubts = [gap["summary"] for gap in result.report["gaps"] if gap["code"] == "synthetic_exit"]
    assert (result.status, len(doubts)) == (3, 4), result
    for doubt, text in zip(
        doubts, ["out of patience", "waited too long", "< 100: break", "while accuracy"], strict=True
    ):
        assert f"A loop ended early at {place(text)}" in doubt
    assert "a new best" in result.output
    (shape,) = result.report["invented_shapes"]
    assert (shape["operator"], shape["line"]) == ("nonzero", line_of(SCRIPT, '"kept"'))


@pytest.mark.parametrize(("name", "text"), [("give_up", "sys.exit(3)"), ("asserts", "assert loss > 50")])
def test_an_end_on_synthetic_values_is_unsure(tmp_path, name, text):
    result = check(SCRIPT, name, cwd=tmp_path, options=["--full"])
    assert result.report["verdict"] == "unsure", result
    assert place(text) in result.report["unsure_because"][0]


def test_all_values_names_what_it_could_not_compute(tmp_path):
    result = check(SCRIPT, "sparse", cwd=tmp_path, options=["--full", "--values", "all"])
    assert f"could not compute aten::embedding at {place('labels % 10').strip()}" in result.report["unsure_because"][0]
