"""The probe's interfaces: patches, self-tests, integrations, the value policy and the debug log."""

import json
import shutil
from pathlib import Path

import pytest
from support import check, line_of

import oomless
from oomless.probe.rehearse.loops import codec, policy

TARGETS = Path(__file__).parent / "targets"
TRAINER = TARGETS / "tinytrainer.py"


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    return json.loads(check(TARGETS / "inside.py", cwd=tmp_path_factory.mktemp("inside")).output)


def test_each_target_is_patched_once(inside):
    layers = dict(inside["layers"])
    assert len(layers) == len(inside["layers"])
    assert max(layers.values()) == layers["torch.autograd:backward"] == 1


def test_the_value_policy_decides_sizes(inside):
    assert inside["typical"] < inside["largest"] == 1 << 20


def test_an_integration_is_one_file(tmp_path):
    package = shutil.copytree(Path(oomless.__file__).parent, tmp_path / "source" / "oomless")
    options = {"cwd": tmp_path, "options": ["--seconds", 10], "env": {"PYTHONPATH": str(package.parent)}}
    unaided = check(TRAINER, **options).report
    assert [gap["line"] for gap in unaided["gaps"] if gap["blocks_ok"]] == [line_of(TRAINER, "# hidden")]

    shutil.copy(TARGETS / "tinytrainer_integration.py", package / "probe" / "integrations" / "tinytrainer.py")
    result = check(TRAINER, **options)
    assert result.status == 1, result
    assert result.report["failure"]["line"] == line_of(TRAINER, "# too much")
    assert result.report["failure"]["step"] == pytest.approx(5_000_000, abs=1)


def test_a_failed_self_test_is_a_gap_and_the_job_goes_on(tmp_path):
    (tmp_path / "job.py").write_text(
        "import ctypes; del ctypes.pythonapi\nimport torch\ntorch.ones(1, device='cuda')\nprint('ended')"
    )
    result = check("job.py", cwd=tmp_path)
    assert (result.status, result.output) == (3, "ended\n"), result
    assert {gap["code"] for gap in result.report["gaps"]} == {"feature_off"}


def test_the_debug_log_says_why_a_loop_was_cut_and_its_decisions_replay(tmp_path):
    (tmp_path / "job.py").write_text(
        "import torch\nmodel = torch.nn.Linear(8, 8).cuda()\nfor step in range(100_000):\n"
        "    model(torch.ones(8, device='cuda')).sum().backward()\n"
        "    if step == 70_000:\n        torch.empty(1 << 20, device='cuda')\n"
    )
    result = check("job.py", cwd=tmp_path, env={"OOMLESS_DEBUG": "1"})
    assert result.status == 0, result
    (log,), (decisions,) = result.folder.rglob("debug.log"), result.folder.rglob("decisions.tsv")
    lines = log.read_text().splitlines()
    assert all("job.py:3 pass 1" in line for line in lines)
    assert any("after 70,000 of 100,000, goes on" in line for line in lines), lines
    assert "== 70000" in next(result.folder.rglob("paths.log")).read_text()
    for inputs, decision in (line.split("\t") for line in decisions.read_text().splitlines()):
        assert policy.decide(*codec.inputs_from_json(inputs)) == codec.decision_from_json(decision)
