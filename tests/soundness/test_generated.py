"""A sample of the generated jobs. `benchmarks/soundness.py` scores any number."""

import pytest
from soundness.generated_jobs import GPU, generate
from support import check


def rehearse(job, folder, *options):
    (folder / "train.py").write_text(job.source)
    result = check("train.py", cwd=folder, gpu=GPU, options=options)
    assert result.report["verdict"] == job.truth, f"{job.source}\n{result!r}"
    assert (result.report["failure"] or {}).get("kind") == ("gpu_oom" if job.fault else None), result


def test_both_forms_of_a_seed_are_one_job():
    for seed in range(400):
        short, long = generate(seed), generate(seed, long=True)
        assert (short.parts, short.fault) == (long.parts, long.fault)
        assert long.steps >= 1000 * short.steps
        assert short == generate(seed)
        compile(long.source, "train.py", "exec")


@pytest.mark.parametrize("seed", [0, 1])
def test_a_full_run_of_the_short_form_has_the_stated_verdict(tmp_path, seed):
    rehearse(generate(seed), tmp_path, "--full")


@pytest.mark.parametrize("seed", [2, 3])
def test_the_long_form_has_the_stated_verdict(tmp_path, seed):
    rehearse(generate(seed, long=True), tmp_path)
