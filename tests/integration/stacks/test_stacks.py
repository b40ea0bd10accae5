"""The libraries that people train with, each on a small job."""

import os
import re
import sys
from pathlib import Path

import pytest
from PIL import Image
from support import check, line_of, oomless

from oomless.probe.events.gpu import GpuMemory
from oomless.record.reader import read_record

TARGETS = Path(__file__).parent / "targets"
LANGUAGE, SHARDED, VISION = (TARGETS / f"{name}.py" for name in ("language", "sharded", "vision"))
SCRIPTS = Path(sys.executable).parent


@pytest.fixture
def env(tmp_path):
    return {"HF_HOME": str(tmp_path / "cache"), "PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}


def note_with(result, words):
    (note,) = [each for each in result.report["notes"] if words in each]
    return note


def test_trl_trains_adapters_by_sft_dpo_and_grpo(tmp_path, env):
    result = check(LANGUAGE, "trl", cwd=tmp_path, gpu="l4", env=env)
    assert result.status == 0, result
    assert re.findall(r"(\w+) ended at step (\d+)", result.output) == [("SFT", "100"), ("DPO", "2"), ("GRPO", "2")]
    assert "longest completion 300" in result.output
    assert result.report["coverage"]["steps_run"] < 30


def test_bitsandbytes_quantises_and_pages_out_to_the_host(tmp_path, env):
    result = check(LANGUAGE, "quantised", cwd=tmp_path, gpu="2GiB", env=env)
    assert result.status == 0, result
    assert [int(size) for size in re.findall(r"bits take (\d+)", result.output)] == [524_288, 262_144, 131_072]
    assert re.search(r"holds 2\.0 GiB .* 1\.\d GiB of it moves to CPU RAM", note_with(result, "paged optimizer"))
    host = result.report["host"]
    assert host["projected_pss_bytes"] - host["measured_pss_bytes"] > 1 << 30


def test_generation_reaches_its_full_size_in_a_few_tokens_and_without_the_hub_s_kernel(tmp_path, env):
    def generated(*options):
        result = check(LANGUAGE, "generation", cwd=tmp_path, gpu="l4", options=options, env=env)
        assert result.status == 0, result
        assert "kernels-community/flash-attn2" in note_with(result, "without the Hub's")
        return [[*map(int, each.split())] for each in re.findall(r"generated \w+ ([\d ]+)", result.output)]

    shortened, full = generated(), generated("--full")
    assert len(full) == 2
    for (*shape, peak, calls), (*full_shape, full_peak, full_calls) in zip(shortened, full, strict=True):
        assert shape == full_shape == [16, 108]
        assert peak == pytest.approx(full_peak, rel=0.002)
        assert calls < 10 and full_calls == 100


@pytest.mark.parametrize(
    ("launcher", "family", "sizes"),
    [
        # A rank has the weights or a quarter of them, and a quarter of each of Adam's moments and of ZeRO's buffer.
        # All launchers have the same default port, and tests run side by side.
        (["deepspeed", "--num_gpus=4", "--master_port=29511"], "zero", {"1": 1.75, "2": 1.75, "3": 1, "offload": 0.25}),
        (
            ["accelerate", "launch", "--multi_gpu", "--num_processes=4", "--main_process_port=29512"],
            "fsdp",
            {"1": 0.75, "2": 0.75},
        ),
    ],
    ids=["deepspeed", "fsdp"],
)
def test_two_ranks_stand_for_four_that_shard_a_model(tmp_path, env, launcher, family, sizes):
    result = oomless("check", "--gpu", "a100-40gb:4", "--", *launcher, SHARDED, family, cwd=tmp_path, env=env)
    assert result.status == 0, result
    assert sorted(re.findall(r"started rank (\d)", result.output)) == ["0", "1"]
    held = {name: float(size) for name, size in re.findall(r"holds (\w+) ([-\d.]+) of 4", result.output)}
    assert held == pytest.approx(sizes, abs=0.1)
    steps = [each for each in read_record(result.folder).of(GpuMemory) if each.phase == "optimizer" and each.step <= 2]
    quarter = 2048 * 2048 * 4  # of the model, under ZeRO-3 and FSDP 2, which come first
    shard = {"parameters": quarter, "gradients": quarter, "optimizer_state": 2 * quarter}
    assert pytest.approx(shard, rel=0.02) in [each.categories for each in steps]


def test_two_ranks_stand_for_those_that_lightning_would_start(tmp_path):
    result = check(VISION, "lightning", cwd=tmp_path, gpu="t4:4")
    assert result.status == 0, result
    assert sorted(re.findall(r"started rank (\d) of 4", result.output)) == ["0", "1"]


def test_diffusers_needs_no_weights_and_few_denoising_steps(tmp_path, env):
    result = check(VISION, "diffusers", cwd=tmp_path, env=env)
    assert result.status == 0, result
    assert "made 2 images in 6 steps" in result.output
    assert "weights of unet" in note_with(result, "placeholders")


def test_mmengine_reaches_a_validation_that_begins_late(tmp_path):
    failure = check(VISION, "mmengine", cwd=tmp_path).report["failure"]
    assert (failure["line"], failure["step"]) == (line_of(VISION, "# too much"), 200_000)


def test_ultralytics_needs_no_weights_and_its_failure_has_a_line(tmp_path, env):
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for number in range(2):
        Image.new("RGB", (64, 64)).save(tmp_path / f"images/{number}.jpg")
        (tmp_path / f"labels/{number}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    (tmp_path / "data.yaml").write_text(f"path: {tmp_path}\ntrain: images\nval: images\nnames: [thing]\n")
    command = [
        "yolo",
        "train",
        "model=yolo11n.pt",
        "data=data.yaml",
        "imgsz=2560",
        "batch=1",
        "workers=0",
        "plots=False",
    ]
    env |= {"YOLO_CONFIG_DIR": str(tmp_path), "YOLO_OFFLINE": "true"}
    result = oomless("check", "--gpu", "1GiB", "--first-failure", "--", *command, cwd=tmp_path, env=env)
    failure = result.report["failure"]
    assert failure["kind"] == "gpu_oom" and "/ultralytics/" in failure["file"] and failure["line"], result
    assert "yolo11n.pt" in note_with(result, "placeholders")
