"""`oomless compare`."""

import sys
from pathlib import Path

import pytest
from support import on_virtual_gpus
from support import oomless as command

import oomless

JOBS = Path(__file__).parent / "targets" / "jobs.py"
GIB = 1 << 30


def test_each_gpu_gets_its_verdict_need_time_and_cost_from_few_rehearsals(tmp_path):
    gpus = [f"--gpu={name}" for name in ("L4", "rtx4080", "l40s", "H100 SXM")]
    result = command(
        "compare", *gpus, "--price", "l4=0.8", "--price=h100=3", "--", sys.executable, JOBS, "takes", 18, cwd=tmp_path
    )
    l4, small, l40s, h100 = rows = result.report["comparison"]
    assert (result.status, [row["verdict"] for row in rows]) == (0, ["ok", "fails", "ok", "ok"]), result
    assert [row["needed_bytes"] for row in rows] == pytest.approx([18.7 * GIB] * 4, rel=0.025)
    assert l4["step_seconds"] > l40s["step_seconds"] and small["step_seconds"] is l40s["cost"] is None
    assert h100["cost"] == pytest.approx(3 * 1000 * h100["step_seconds"] / 3600, rel=0.01)
    assert [(Path(row["record"]) / "output.log").exists() for row in rows] == [False, True, True, True]
    assert not list(Path(small["record"]).glob("*/roomy/output.log"))
    assert "H100 SXM" in result.stdout and "H100 SXM" in (result.folder / "report.html").read_text()


def test_a_job_that_asks_for_the_size_is_rehearsed_on_each(tmp_path):
    job = [sys.executable, JOBS, "fills_a_large_gpu"]
    report = oomless.compare(job, ["a100-40gb", "a100-80gb"], first_failure=True, out=tmp_path)
    assert [(row.gpu, row.verdict) for row in report.comparison] == [("a100-40gb", "fails"), ("a100-80gb", "ok")]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "no GPUs to compare"),
        (["--gpu=t4", "--gpu=t44"], "no GPU named"),
        (["--gpu=t4", "--price=t4=cheap"], "no amount"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(tmp_path, options, words):
    result = command("compare", *options, "--", sys.executable, JOBS, cwd=tmp_path)
    assert (result.status, words in result.stderr, result.folder.exists()) == (2, True, False), result


def test_check_rehearses_for_this_machine_unless_told(tmp_path):
    result = command("check", "--", sys.executable, JOBS, "takes", 1, cwd=tmp_path, env=on_virtual_gpus("l4", tmp_path))
    assert (result.status, result.report["gpus"][0]["name"]) == (0, "NVIDIA L4"), result
