"""The catalog, SPEC and `oomless gpus`."""

import random
import subprocess

import pytest
from support import MIB, OOMLESS

from oomless.errors import UserError
from oomless.virtual.catalog import CATALOG, find_gpu, parse_spec


def test_a_spec_has_one_entry_a_gpu():
    names = [gpu.name for gpu in parse_spec("T4:2, RTX 2080-Ti ,a100 80GB:1,3090")]
    assert names == ["t4", "t4", "rtx2080ti", "a100-80gb", "rtx3090"]
    assert len(parse_spec("h100:1024")) == 1024


def test_a_size_is_a_gpu():
    (gpu,) = parse_spec("11GiB")
    assert (gpu.capacity_bytes, gpu.context_bytes, gpu.compute_capability) == (11264 * MIB, 400 * MIB, (8, 6))


def test_every_name_and_alias_finds_its_own_gpu():
    for gpu in CATALOG:
        assert [find_gpu(name) for name in (gpu.name, *gpu.aliases)] == [gpu] * (1 + len(gpu.aliases))
        assert find_gpu(gpu.label).capacity_bytes <= gpu.capacity_bytes


@pytest.mark.parametrize(
    ("reported", "name"),
    [
        ("NVIDIA A100 80GB PCIe", "a100-80gb"),
        ("A100-PCIE-40GB", "a100-40gb"),
        ("Tesla V100-PCIE-32GB", "v100-32gb"),
        ("GeForce RTX 2080 Ti", "rtx2080ti"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
    ],
)
def test_names_as_nvml_reports_them(reported, name):
    assert getattr(find_gpu(reported), "name", None) == name


def test_an_unknown_gpu_suggests_the_nearest():
    with pytest.raises(UserError, match="Did you mean rtx3090"):
        parse_spec("rtx309")


@pytest.mark.parametrize("spec", ["", ",", "t4:", "t4:0", "t4:-1", "t4:two", ":2", "t4:5000", "0GiB", "9999TiB", "rtx"])
def test_bad_specs(spec):
    with pytest.raises(UserError):
        parse_spec(spec)


def test_any_text_gives_gpus_or_a_plain_error():
    chance = random.Random(0)
    parts = ["t4", "h100", "16GiB", ":", ",", " ", "-", "0", "3", "²", "9" * 30, ".", "\n", "GB"]
    for _ in range(2000):
        try:
            gpus = parse_spec("".join(chance.choices(parts, k=chance.randint(1, 5))))
        except UserError:
            continue
        assert gpus and all(gpu.capacity_bytes > 0 for gpu in gpus)


def test_the_command_and_the_manual_list_every_gpu(pytestconfig):
    listed = subprocess.check_output([*OOMLESS, "gpus"], text=True).split()
    manual = (pytestconfig.rootpath / "docs" / "gpus.md").read_text()
    for gpu in CATALOG:
        assert gpu.name in listed
        (row,) = [line for line in manual.splitlines() if line.startswith(f"| `{gpu.name}` ")]
        assert f"| {gpu.capacity_bytes // MIB:,} | {gpu.context_bytes // MIB} |" in row
