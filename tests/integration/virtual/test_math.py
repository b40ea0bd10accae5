"""The CUDA stubs for cuBLAS, cuDNN, cuFFT, cuSOLVER and cuSPARSE, under the installed torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import MIB, check

from oomless.virtual.machine import VirtualMachine
from oomless.virtual.spec import parse_spec

TARGETS = Path(__file__).parent / "targets"
CONVOLUTION_CASES = ("convolutions", "workspaces", "full_gpu", "planners")


class Outcomes:
    """The cases of targets/math_operators.py, run in one process."""

    def __init__(self, folder, cases=(), **variables):
        machine = VirtualMachine(parse_spec("24GiB,h100,t4,1GiB"), folder)
        done = subprocess.run(
            [sys.executable, TARGETS / "math_operators.py", *cases],
            env=machine.environment({**os.environ, "OMP_NUM_THREADS": "1", **variables}),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        self.cases, self.stderr, self.refusals = json.loads(done.stdout), done.stderr, machine.refusals()

    def __getitem__(self, name):
        assert "error" not in self.cases[name], self.cases[name]["error"]
        return self.cases[name]["value"]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return Outcomes(tmp_path_factory.mktemp("real"))


@pytest.fixture(scope="module")
def modelled(tmp_path_factory):
    return Outcomes(tmp_path_factory.mktemp("modelled"), CONVOLUTION_CASES, OOMLESS_CUDNN_PLANS="model")


@pytest.fixture(scope="module")
def legacy(tmp_path_factory):
    return Outcomes(tmp_path_factory.mktemp("legacy"), CONVOLUTION_CASES, TORCH_CUDNN_V8_API_DISABLED="1")


@pytest.fixture(params=["real", "modelled", "legacy"])
def any_plans(request):
    return request.getfixturevalue(request.param)


def about(mib):
    """A filter and the allocator's rounding add a little."""
    return pytest.approx(mib * MIB, abs=3 * MIB)


def test_every_kind_of_convolution_trains(any_plans):
    assert any_plans["convolutions"] is True


def test_tensor_cores_transpose_what_is_not_channels_last(any_plans):
    figures = any_plans["workspaces"]
    assert figures["half"] == about(32 + 32)  # input and output
    assert figures["half_channels_last"] == about(0)
    assert figures["tf32"] == about(64)  # the input alone


def test_float32_without_tensor_cores_keeps_winograd_tiles(any_plans):
    tiles, channels = 32 * 16 * 16, 128
    assert any_plans["workspaces"]["turing"] == 36 * 4 * (tiles * 2 * channels + channels**2)


def test_benchmarking_tries_larger_workspaces_once(any_plans):
    figures = any_plans["workspaces"]
    assert figures["benchmark"] > 120 * MIB
    assert figures["after_benchmark"] == about(62)


def test_a_workspace_that_does_not_fit_gives_way_to_a_smaller_one(any_plans):
    figures = dict(any_plans["full_gpu"])
    assert figures.pop("roomy") == about(128)
    assert figures == dict.fromkeys(["cached_plan", "new_plan", "benchmark"], about(0))


def test_the_real_cudnn_is_asked_quietly_and_only_when_allowed(real, modelled):
    assert real["planners"] >= 2
    assert "Could not load" not in real.stderr
    assert modelled["planners"] == 0


def test_recurrent_weights_tile_their_flat_buffer(real):
    assert real["recurrent_layouts"] == [True] * 4
    assert "not part of single contiguous chunk" not in real.stderr


def test_an_lstm_keeps_its_gates_for_backward(real):
    one_output = 128 * 64 * 256 * 4 // MIB
    reserve = (2 * 5 + 1) * one_output  # four gates and a cell in each layer, and the output between them
    assert real["recurrent_memory"] == {
        "training": about(reserve + one_output),
        "packed": about((reserve + one_output) / 2),
        "inference": about(one_output),
    }


@pytest.mark.parametrize("gpu", [0, 1])
def test_only_math_attention_holds_the_scores(real, gpu):
    figures, queries, scores = real["attention"], 4 * 8 * 2048 * 64, 4 * 8 * 2048 * 2048
    assert figures[f"MATH {gpu}"] > 4 * scores
    assert figures[f"CUDNN_ATTENTION {gpu}"] == about(4 * queries / MIB)  # their gradient, in float32
    for backend in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION"):
        assert 4 * queries <= figures[f"{backend} {gpu}"] < 10 * queries


def test_default_attention_on_hopper_takes_shared_heads_and_masks(real):
    assert real["default_attention"] == [2, 8, 512, 64]


def test_sampling_and_ctc(real):
    assert real["sampling_and_ctc"] == [[4, 2, 3], [50, 4, 20], "CudnnCtcLossBackward0"]


def test_fft_work_areas_follow_the_length(real):
    assert real["fft"] == {"short": 0, "long": 64 * 2**16 * 8, "prime": 2 * 64 * 2048 * 8}


def test_factorisations_report_success(real):
    assert real["factorisations"] == {"codes": [0], "pivots": [1, 2, 3, 4, 5]}


def test_sparse_operators(real):
    sparse = real["sparse"]
    assert (sparse["shapes"], sparse["vector"]) == ([[64, 64]], [64])
    assert 64 <= sparse["sum_entries"] <= 128
    assert sparse["compressed_bytes"] == 256 * 256 * 2 * 9 // 16


def test_only_the_estimated_sparse_product_is_refused(real):
    assert real["sparse_times_sparse"] > 0
    assert [refusal.symbol for refusal in real.refusals] == ["cusparseSpGEMM_compute"]


def test_int8_fp8_and_structured_products(real):
    assert real["narrow_products"] == ["torch.int32", "torch.bfloat16", [256, 64]]


def test_check_sees_no_failure_in_linear_algebra_or_in_a_change_of_plan(tmp_path):
    result = check(TARGETS / "math_rehearsed.py", cwd=tmp_path, gpu="2GiB", options=["--full"])
    assert "linear algebra ran" in result.output, result
    assert "workspaces 128 0" in result.output, result
    assert result.report["failure"] is None, result
