"""The catalog, SPEC and `oomless gpus`."""

import csv
import random
import subprocess

import pytest
from support import MIB, OOMLESS

from oomless.errors import UserError
from oomless.virtual.catalog import CATALOG, gpus_of_capacity
from oomless.virtual.spec import find_gpu, parse_spec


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
        ("NVIDIA A100 80GB PCIe", "a100-80gb-pcie"),
        ("NVIDIA A100-SXM4-80GB", "a100-80gb"),
        ("A100-PCIE-40GB", "a100-40gb-pcie"),
        ("Tesla V100-PCIE-32GB", "v100-32gb-pcie"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("NVIDIA H200 NVL", "h200-nvl"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("NVIDIA A10G", "a10g"),
        ("NVIDIA A800 80GB PCIe", "a800-80gb"),
        ("Quadro RTX 6000", "quadro6000"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
        ("NVIDIA RTX PRO 6000 Blackwell", "rtxpro6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtxpro6000-server"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"),
        ("NVIDIA A100-SXM4-40GB MIG 3g.20gb", "a100-40gb-3g.20gb"),
        ("GPU 0: Tesla T4 (UUID: GPU-1f2e)", "t4"),
        ("GeForce RTX 2080 Ti", "rtx2080ti"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", "rtx4090-laptop"),
        ("NVIDIA GeForce GTX 1650", None),
    ],
)
def test_names_as_nvml_reports_them(reported, name):
    assert getattr(find_gpu(reported), "name", None) == name


@pytest.mark.parametrize(
    ("typed", "name", "count"),
    [
        ("2xA100", "a100-40gb", 2),
        ("8x H100", "h100", 8),
        ("8 × H100 SXM", "h100", 8),
        ("A100-80G", "a100-80gb", 1),
        ("4xA100 80 GB", "a100-80gb", 4),
        ("80GB A100", "a100-80gb", 1),
        ("GPU T4 x2", "t4", 2),
        ("gpu:v100:4", "v100-16gb", 4),
        ("RTX 4090 24GB", "rtx4090", 1),
        ("rtx3090x2", "rtx3090", 2),
        ("4060 ti 16g", "rtx4060ti-16gb", 1),
        ("2x24GiB", "24GiB", 2),
        ("16GiB@sm_75:2", "16GiB@7.5", 2),
        ("h100-1g.10gb", "h100-1g.10gb", 1),
    ],
)
def test_specs_as_people_type_them(typed, name, count):
    assert [gpu.name for gpu in parse_spec(typed)] == [name] * count


def test_a_size_takes_what_else_it_lacks_from_the_nearest_gpu_of_its_capability():
    (sized,), (t4,) = parse_spec("14.56GiB@7.5"), parse_spec("t4")
    assert (sized.compute_capability, sized.context_bytes, sized.estimated) == ((7, 5), t4.context_bytes, True)


@pytest.mark.parametrize(
    ("gib", "name"),
    [
        (14.56, "t4"),
        (14.75, "t4"),
        (15.78, "v100-16gb"),
        (39.59, "a100-40gb"),
        (23.52, "rtx4090"),
        (139.8, "h200"),
        (13, None),
    ],
)
def test_a_capacity_names_its_gpu(gib, name):
    assert next((gpu.name for gpu in gpus_of_capacity(int(gib * 1024) * MIB)), None) == name


def test_an_unknown_gpu_suggests_the_nearest():
    with pytest.raises(UserError, match="Did you mean rtx3090"):
        parse_spec("rtx309")


@pytest.mark.parametrize(
    "spec",
    [
        "",
        ",",
        "t4:",
        "t4:0",
        "t4:-1",
        "t4:two",
        ":2",
        "t4:5000",
        "0GiB",
        "9999TiB",
        "rtx",
        "0xT4",
        "t4 80GB",
        "t4-1g.5gb",
        "8GiB@",
    ],
)
def test_bad_specs(spec):
    with pytest.raises(UserError):
        parse_spec(spec)


def test_any_text_gives_gpus_or_a_plain_error():
    chance = random.Random(0)
    parts = ["t4", "h100", "16GiB", ":", ",", " ", "-", "0", "3", "²", "9" * 30, ".", "\n", "GB", "x", "@", "g."]
    for _ in range(2000):
        try:
            gpus = parse_spec("".join(chance.choices(parts, k=chance.randint(1, 5))))
        except UserError:
            continue
        assert gpus and all(gpu.capacity_bytes > 0 for gpu in gpus)


def test_the_command_lists_every_gpu():
    listed = subprocess.check_output([*OOMLESS, "gpus"], text=True).split()
    assert [gpu.name for gpu in CATALOG if gpu.name not in listed] == []


def test_every_gpu_has_speeds_and_sources_that_the_manual_explains(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/internals/catalog.md").read_text()
    for row in csv.DictReader((pytestconfig.rootpath / "src/oomless/virtual/gpus.csv").read_text().splitlines()):
        assert row["source"] and all(f"| `{key}` |" in manual for key in row["source"].split()), row
    assert all(0 < gpu.speeds.fp32 <= gpu.speeds.tf32 <= gpu.speeds.half for gpu in CATALOG)
