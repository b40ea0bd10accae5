"""The values that scripts see on the virtual GPU, through `oomless check`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import check, on_virtual_gpus

TARGETS = Path(__file__).parent / "targets"
CHECKS = re.findall(r"@checked\ndef (\w+)", (TARGETS / "small.py").read_text())


def in_full(target, *arguments, cwd, gpu="t4", options=()):
    result = check(TARGETS / target, *arguments, cwd=cwd, gpu=gpu, options=["--full", *options])
    assert result.report["verdict"] == "ok", result
    return result


def results_in(output):
    return json.loads(output.partition("RESULTS ")[2].splitlines()[0])


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return in_full("small.py", cwd=tmp_path_factory.mktemp("small"), gpu="t4:2").output


@pytest.mark.parametrize("name", CHECKS)
def test_small_values(small, name):
    assert f"holds: {name}\n" in small, small


def test_memory_and_random_streams_are_those_of_the_bare_gpu(tmp_path):
    command = [sys.executable, TARGETS / "memory.py"]
    bare = subprocess.run(command, env=on_virtual_gpus("t4", tmp_path), capture_output=True, text=True)
    assert results_in(in_full("memory.py", cwd=tmp_path).output) == results_in(bare.stdout)


def test_seven_billion_parameters_take_a_step_in_little_host_memory(tmp_path):
    parameters, loss, norm, peak_bytes = results_in(in_full("seven_billion.py", cwd=tmp_path, gpu="h100").output)
    assert parameters > 7e9
    assert 0 < loss < 100 and 0 < norm < 100
    assert peak_bytes < 4 << 30


def test_values_pass_between_ranks_and_no_scaler_skips(tmp_path):
    output = in_full("ranks.py", cwd=tmp_path, gpu="t4:2").output
    expected = [[0, 6, 12], [7, 8], [3_000_000] * 2, list(range(0, 16, 2)), (3, True), (3, True)]
    assert f"rank 0 {expected}" in output and f"rank 1 {expected}" in output


def test_faster_rcnn_and_the_hugging_face_trainer(tmp_path):
    result = in_full("real_code.py", "detector", "trainer", cwd=tmp_path)
    assert "detector [1024, 2000] [100, 100] True" in result.output  # as many regions as the sampler allows
    assert "trainer 8 runs/checkpoint-8 True" in result.output  # the loss fell, so early stopping let it finish
    assert {"nms", "nonzero"} <= {shape["operator"] for shape in result.report["invented_shapes"]}


def test_lightning_in_fp16_on_two_gpus(tmp_path):
    output = in_full("real_code.py", "lightning", cwd=tmp_path, gpu="t4:2").output
    assert "lightning 0 {12}" in output and "lightning 1 {12}" in output


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("all")
    return results_in(in_full("same_as_cpu.py", cwd=folder, gpu="rtx3090:2", options=["--values", "all"]).output)


def test_all_values_train_models_to_the_weights_of_the_cpu(exact):
    models = {name: figures for name, figures in exact.items() if name != "dropout"}
    assert len(models) == 10
    for name, figures in models.items():
        assert figures["moved"] > 0.01, name
        assert figures["apart"] < (1e-3 if "fp16" in name else 1e-5), name


def test_dropout_follows_the_cuda_generator(exact):
    same_seed, recomputed, other_seed = exact["dropout"]
    assert same_seed and recomputed and not other_seed
