"""What held the memory, which batch it was, and remedies in the job's own terms."""

from pathlib import Path

import pytest
from support import MIB, check, run

SCRIPT = Path(__file__).parent / "targets" / "accounts.py"


def explained(folder, *arguments):
    result = run(SCRIPT, *arguments, cwd=folder, gpu="2GiB")
    assert not result.report["method"], result  # where a fault in describing the job would be noted
    return result.report, result.report["findings"][0]


def advice(finding):
    return [remedy["summary"] for remedy in finding["remedies"]]


def test_garbage_in_reference_cycles_is_told_apart(tmp_path):
    report, finding = explained(tmp_path, "garbage")
    assert (finding["cause"], finding["evidence"]["objects"]) == ("growing_memory", {"Fold": 2})
    assert report["gpus"][0]["breakdown"]["garbage"] == pytest.approx(2 * 4 * 128 * MIB, rel=0.01)
    assert "gc.collect()" in advice(finding)[0]


def test_the_batch_that_failed_is_blamed_and_not_the_one_last_fetched(tmp_path):
    report, finding = explained(tmp_path, "prefetched")
    assert (finding["cause"], finding["evidence"]["index"], finding["evidence"]["shape"]) == (
        "large_sample",
        4,
        [60_000, 1],
    )
    assert sum(each["bytes"] for each in report["allocations"]) == report["failure"]["allocated_bytes"]
    assert {each["module"] for each in report["allocations"]} >= {"net.body.0.0", "net.body.7.0"}


def test_a_rare_large_sample_is_known_even_where_it_comes_first(tmp_path):
    result = check(SCRIPT, "first_is_large", cwd=tmp_path, gpu="2GiB", need=True)
    finding, gpu = result.report["findings"][0], result.report["gpus"][0]
    assert (finding["cause"], finding["evidence"]["index"]) == ("large_sample", 0), result
    assert "smaller batch" not in str(advice(finding))
    assert list(dict.fromkeys(stage for stage, _ in gpu["one_step"]))[:2] == ["forward", "backward"]
    assert gpu["model_state"]["parameters"] == pytest.approx(32 * MIB, rel=0.01)


def test_remedies_name_the_scripts_own_flags_and_what_each_frees(tmp_path):
    _, finding = explained(tmp_path, "flags")
    assert "`--amp`" in str(advice(finding)) and "`--batch-size` is 8" in str(advice(finding))
    assert all(remedy["frees_bytes"] > 500 * MIB for remedy in finding["remedies"])


def test_a_batch_size_that_is_never_read_is_noticed(tmp_path):
    _, finding = explained(tmp_path, "ignored_flag", "--batch-size", "2")
    assert "`--batch-size` is 2, but the loader makes batches of 8" in finding["details"][0]
    assert "--batch-size" not in str(advice(finding))


def test_a_job_that_never_trains_has_no_validation(tmp_path):
    report, finding = explained(tmp_path, "inference")
    assert (report["failure"]["phase"], finding["cause"]) == ("inference", "too_large")
    assert "validation" not in str(report).replace(str(tmp_path), "")
    assert not any(word in str(advice(finding)) for word in ("checkpointing", "no_grad", "accumulate", "ffload"))


def test_copying_the_model_after_a_first_batch_is_no_validation(tmp_path):
    report, _ = explained(tmp_path, "averaged")
    assert set(report["gpus"][0]["phases"]) == {"setup", "train"}


def test_checkpointing_that_does_nothing_in_eval_mode_is_noticed(tmp_path):
    report, finding = explained(tmp_path, "left_in_eval_mode")
    assert report["failure"]["phase"] == "train" and "model.train()" in advice(finding)[0]
