"""Loops over DataLoaders: later epochs, the worst batch, scripts that cannot be cut, resuming and ranks."""

import shlex
import sys
from pathlib import Path

import pytest
from support import MIB, check, oomless

SCRIPT = Path(__file__).parent / "targets" / "with_loaders.py"


@pytest.fixture(scope="module")
def epochs(tmp_path_factory):
    return check(SCRIPT, "epochs", cwd=tmp_path_factory.mktemp("epochs"))


def test_each_epoch_ends_with_its_own_data(epochs):
    assert epochs.status == 0, epochs
    for epoch, length in enumerate([16, 16, 16, 16, 256, 256]):
        assert f"last batch of epoch {epoch} length {length}\n" in epochs.output


def test_each_phase_has_a_peak_and_a_checkpoint_suggests_then(epochs):
    assert set(epochs.report["gpus"][0]["phases"]) == {"setup", "train", "optimizer", "validation", "save"}
    assert "--then" in epochs.stdout
    assert not (epochs.folder.parent / "last.pt").exists()


def test_the_shortened_peak_is_that_of_the_full_run(epochs, tmp_path):
    full = check(SCRIPT, "epochs", "--samples", 64, cwd=tmp_path, options=["--full"])
    peaks = [each.report["gpus"][0]["peak_allocated_bytes"] for each in (epochs, full)]
    assert peaks[0] == pytest.approx(peaks[1], rel=0.01)


def test_one_long_sample_in_thousands_is_found(tmp_path):
    result = check(SCRIPT, "rare_sample", cwd=tmp_path, gpu="2GiB")
    (finding,) = result.report["findings"]
    assert (result.status, finding["cause"]) == (1, "large_sample")
    assert (finding["evidence"]["index"], finding["evidence"]["shape"]) == (3777, [50_000, 4])
    assert finding["evidence"]["one_batch_in"] == pytest.approx(625, rel=0.05)
    assert result.report["failure"]["requested_bytes"] > 700 * MIB


@pytest.mark.parametrize("scenario", ["bare_next", "counts_predictions"])
def test_a_script_does_not_crash_because_it_was_shortened(tmp_path, scenario):
    result = check(SCRIPT, scenario, cwd=tmp_path)
    assert result.status == 0, result
    assert "finished" in result.output


def test_a_loader_that_is_never_reached_makes_it_unsure(tmp_path):
    result = check(SCRIPT, "unused_loader", cwd=tmp_path, options=["--seconds", 4])
    assert result.status == 3, result
    assert any("never iterated" in reason for reason in result.report["unsure_because"])


def test_a_bug_of_the_script_is_confirmed_without_cuts(tmp_path):
    result = check(SCRIPT, "real_bug", cwd=tmp_path)
    assert (result.status, result.report["failure"]["kind"]) == (1, "not_memory")
    assert "no such metric" in result.stdout


def test_then_resumes_from_the_first_checkpoint(tmp_path):
    then = shlex.join([sys.executable, str(SCRIPT), "resumable", "--resume", "last.pt"])
    result = check(SCRIPT, "resumable", cwd=tmp_path, options=["--then", then])
    assert result.status == 0, result
    assert "resumed at epoch 1\n" in (result.folder / "then" / "output.log").read_text()
    assert "resume" in result.report["gpus"][0]["phases"]


def test_a_second_command_that_takes_no_step_is_unsure(tmp_path):
    then = shlex.join([sys.executable, "-c", "import torch; torch.load('last.pt')"])
    result = check(SCRIPT, "resumable", "--samples", 16, cwd=tmp_path, options=["--then", then])
    assert result.status == 3, result
    assert "no training step" in " ".join(result.report["unsure_because"])


def test_ranks_shorten_alike(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    result = oomless("check", "--gpu", "t4:2", "--", *torchrun, SCRIPT, "ranks", cwd=tmp_path)
    assert result.report["failure"] is None, result
    assert result.output.count("barrier at 7000") == 2
