"""Sizes that synthetic values decide are rehearsed at their bounds, and generation reaches its length."""

import re
from pathlib import Path

import pytest
from support import check, line_of

TARGETS = Path(__file__).parent / "targets"
SIZES = TARGETS / "sizes.py"
ROWS, EXPERTS = 4096, 8
LARGEST = {
    **dict.fromkeys(re.findall(r"@scenario\ndef (\w+)", SIZES.read_text()), ROWS),
    "with_a_computed_mask": ROWS // 4,
    # One expert gets all tokens but those that keep the others in use.
    **dict.fromkeys(("top_one", "sorted_by_expert"), ROWS - (EXPERTS - 1)),
    **dict.fromkeys(("top_two_by_one_hot", "scattered_gates"), ROWS - (EXPERTS - 2)),
}


def variants(result):
    return sorted(path.name for path in result.folder.glob("second-rehearsals/*"))


def printed(output, word):
    return {name: int(number) for name, number in re.findall(rf"^{word} (\w+) (\d+)$", output, re.MULTILINE)}


def test_each_kind_of_size_reaches_its_bound_and_a_bound_that_fits_is_ok(tmp_path):
    result = check(SIZES, "every_scenario", cwd=tmp_path, options=["--full"])
    assert (result.report["verdict"], variants(result)) == ("ok", ["largest"]), result
    assert printed((result.folder / "second-rehearsals/largest/output.log").read_text(), "size") == LARGEST
    assert all(size < LARGEST[name] for name, size in printed(result.output, "size").items())


def test_metrics_and_guards_decide_no_size(tmp_path):
    result = check(SIZES, "metrics", cwd=tmp_path, options=["--full"])
    assert (result.report["verdict"], variants(result)) == ("ok", []), result
    assert "SizeDecided" not in next(result.folder.glob("nodes/*/events.jsonl")).read_text()


@pytest.mark.parametrize(
    ("limit", "variant", "words"),
    [(0.9, "largest", "the largest need at least"), (0.1, "smallest", "it needs at least")],
    ids=["only the typical size fits", "only a small size fits"],
)
def test_a_verdict_that_rests_on_a_size_is_unsure_with_the_range(tmp_path, limit, variant, words):
    result = check(SIZES, "head", limit, 1 << 17, cwd=tmp_path, gpu="2GiB")
    (gap,) = [gap for gap in result.report["gaps"] if gap["blocks_ok"]]
    assert (result.status, gap["code"], gap["line"]) == (3, "synthetic_size", line_of(SIZES, "# the mask")), result
    assert variants(result) == [variant] and words in gap["summary"]


def test_a_failure_with_any_size_is_firm(tmp_path):
    result = check(SIZES, "beside_a_mask", cwd=tmp_path, gpu="2GiB")
    assert (result.report["verdict"], variants(result)) == ("fails", ["smallest"]), result


@pytest.mark.parametrize(("kind", "verdict", "second"), [("experts", "fails", []), ("images", "unsure", ["smallest"])])
def test_running_out_on_routed_tokens_is_firm(tmp_path, kind, verdict, second):
    result = check(SIZES, "crowded", kind, cwd=tmp_path, gpu="2GiB")
    assert (result.report["verdict"], variants(result)) == (verdict, second), result


def test_a_predicted_length_has_no_bound(tmp_path):
    result = check(SIZES, "durations", cwd=tmp_path)
    (gap,) = result.report["gaps"]
    assert (gap["code"], gap["line"], variants(result)) == ("synthetic_size", line_of(SIZES, "# no bound"), []), result


def test_generation_reaches_its_configured_length_and_no_more(tmp_path):
    result = check(TARGETS / "generating.py", cwd=tmp_path, options=["--full"])
    assert (result.report["verdict"], variants(result)) == ("ok", []), result
    assert list(printed(result.output, "length").values()) == [40] * 9, result
