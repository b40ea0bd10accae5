"""Plans that keep the same results, through the real command."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import MIB, NO_HEAP_GAPS, OOMLESS, line_of, on_virtual_gpus, oomless

from oomless.record.plan import Plan
from oomless.record.plan_file import read_plan
from oomless.virtual.spec import find_gpu

TARGETS = Path(__file__).parent / "targets"
TRAIN = TARGETS / "train.py"


def fit(folder, *arguments, options=()):
    return oomless("fit", "--gpu", "2GiB", *options, "--", sys.executable, TRAIN, *arguments, cwd=folder)


def test_one_failure_after_another_is_cured_and_check_agrees(tmp_path):
    result = fit(tmp_path, "--batch", 128, "--validation-batch", 100)
    assert (result.status, result.report["verdict"], result.report["origin"]) == (0, "ok", "fit"), result
    plan = read_plan(result.folder / "plan.toml")
    assert plan.rehearsed and plan.recompute and plan.offload_above is None
    assert [site.line for site in plan.drop_graph] == [line_of(TRAIN, "outputs = model(")]
    assert all(remedy["same_results"] for remedy in result.report["plan"])
    assert result.report["search"]["rehearsals"] <= 5
    assert "of the layers a second time" in result.stdout
    assert all(re.fullmatch(r".+: \w+.* \(\d+ s\)", line) for line in result.stderr.splitlines())  # only progress
    assert (result.folder / "report.html").exists() and not (tmp_path / "last.pt").exists()

    (printed,) = result.report["next_commands"]
    assert printed in result.stdout and printed.startswith("oomless run --plan ")
    (tmp_path / "again").mkdir()
    checked = oomless("check", "--gpu", "2GiB", *shlex.split(printed)[2:], cwd=tmp_path / "again")
    assert checked.status == 0, checked


def test_a_rare_large_sample_is_offloaded(tmp_path):
    result = fit(tmp_path, "--batch", 8, "--long", 14)
    assert result.status == 0, result
    plan = read_plan(result.folder / "plan.toml")
    assert plan.offload_above > 512 * MIB and not plan.recompute
    assert "to CPU RAM and back" in result.stdout


def test_a_checkpoint_that_leaves_too_little_margin_is_loaded_to_the_cpu(tmp_path):
    arguments = ["--batch", "2", "--weights", "96", "--ballast", "1350"]
    then = shlex.join([sys.executable, str(TRAIN), *arguments, "--resume"])
    result = fit(tmp_path, *arguments, options=["--then", then])
    assert result.status == 0, result
    assert [site.line for site in read_plan(result.folder / "plan.toml").load_to_cpu] == [line_of(TRAIN, "torch.load")]
    assert [command.endswith("--resume") for command in result.report["next_commands"]] == [False, True]


def test_when_nothing_fits_it_says_how_far_off_and_on_which_gpu(tmp_path):
    (tmp_path / "record").mkdir()
    stale = tmp_path / "record" / "plan.toml"
    stale.write_text("# Use with: oomless run --plan THIS_FILE -- COMMAND\nformat = 1\n")
    result = fit(tmp_path, "--ballast", 10_000)
    assert (result.status, result.report["failure"]["kind"]) == (1, "gpu_oom"), result
    assert not stale.exists()
    found = result.report["search"]
    assert found["rehearsals"] == 2
    assert 8_400 * MIB < found["gpu_short_bytes"] < 8_800 * MIB
    assert found["smallest_card"] == "rtx4070" and find_gpu("rtx2080ti").capacity_bytes < 11_000 * MIB
    assert "rtx4070" in result.stdout and "No plan fits" in result.stdout


def test_a_failure_that_is_not_memory_gets_no_search(tmp_path):
    result = oomless("fit", "--gpu", "t4", "--", sys.executable, "-c", "raise SystemExit(7)", cwd=tmp_path)
    assert (result.status, result.report["failure"]["kind"]) == (1, "not_memory"), result
    assert result.report["search"]["rehearsals"] == 1
    assert not (result.folder / "plan.toml").exists()


def test_without_a_gpu_a_job_that_fits_the_host_gets_an_empty_plan(tmp_path):
    job = [sys.executable, "-c", "import torch"]
    result = oomless("fit", "--", *job, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.status == 0, result
    assert "Already fits" in result.stdout and "host alone" in result.stdout
    assert read_plan(result.folder / "plan.toml") == Plan(rehearsed=True, made_for=job)


@pytest.mark.parametrize(
    ("gpus", "visible", "expected"),
    [("t4:2,h100", None, "t4:2,h100"), ("t4:2,h100", "2,0", "h100,t4"), ("5GiB", None, "5120MiB@8.6")],
)
def test_this_machines_gpus_are_read_from_nvml(tmp_path, gpus, visible, expected):
    environment = {**on_virtual_gpus(gpus, tmp_path), **({"CUDA_VISIBLE_DEVICES": visible} if visible else {})}
    code = "import os; from oomless.launch.local_gpus import local_spec; print(local_spec(os.environ))"
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip() == expected


def test_a_real_runs_record_gives_an_unrehearsed_plan_that_cures_copies(tmp_path):
    """OOMLESS_TEST_OLD_PYTHON names an interpreter with an old torch to run the job on."""
    job = [os.environ.get("OOMLESS_TEST_OLD_PYTHON", sys.executable), TARGETS / "copies.py"]
    folders = [tmp_path / name for name in ("before", "fit", "after")]
    for folder in folders:
        folder.mkdir()
    before = oomless("run", "--", *job, cwd=folders[0])
    planned = oomless("fit", "--from", before.folder, cwd=folders[1])
    assert (planned.status, planned.report["verdict"]) == (3, "unsure"), planned
    assert "unrehearsed" in planned.stdout
    plan = planned.folder / "plan.toml"
    assert read_plan(plan) == Plan(share_datasets=True, rehearsed=False, made_for=list(map(str, job)))
    after = oomless("run", "--plan", plan, "--", *job, cwd=folders[2])
    (checksum, private), (same_checksum, less) = (map(int, each.stdout.split()) for each in (before, after))
    assert checksum == same_checksum
    assert less < private - 40  # MiB


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_behind(tmp_path, number):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    job = [sys.executable, "-c", "import os, time; print(os.getpid(), flush=True); time.sleep(300)"]
    command = [*OOMLESS, "fit", "--gpu", "t4", "--out", str(tmp_path / "new" / "out"), "--", *job]
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, "TMPDIR": str(temporary)}) as search:
        while not (printed := "".join(log.read_text() for log in temporary.glob("oomless-fit-*/1/output.log"))):
            assert search.poll() is None
            time.sleep(0.05)
        search.send_signal(number)
        assert search.wait() == 130
    assert list(tmp_path.rglob("*")) == [temporary]
    assert not Path(f"/proc/{int(printed)}").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--total-batch", "8", "--", "true"], "--total-batch needs {batch}"),
        (["--", "true", "{accumulate}"], "{accumulate} needs {batch}"),
        (["--from", ".", "--", "true"], "--from takes the command"),
        (["--from", "."], "is not a record"),
        (["--gpu", "t5", "--", "true"], "no GPU named"),
    ],
)
def test_bad_input_is_named_before_any_rehearsal(tmp_path, arguments, message):
    result = oomless("fit", *arguments, cwd=tmp_path)
    assert result.status == 2 and message in result.stderr and "Traceback" not in result.stderr
    assert not result.folder.exists()


def test_a_plan_file_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "record").mkdir()
    (tmp_path / "record" / "plan.toml").write_text("mine")
    result = oomless("fit", "--gpu", "t4", "--", "true", cwd=tmp_path)
    assert result.status == 2 and "oomless did not write it" in result.stderr
    assert (result.folder / "plan.toml").read_text() == "mine"


def test_the_host_that_it_suggests_leaves_the_margin(tmp_path):
    keeping = Path(__file__).parents[1] / "host" / "targets" / "keeping.py"
    job = [sys.executable, keeping, "--keep", "rows", "--width", 65536, "--workers", 0, "--steps", 20_000]
    result = oomless("fit", "--gpu", "t4", "--ram", "2GiB", "--", *job, cwd=tmp_path, env=NO_HEAP_GAPS)
    enough = 2048 * MIB + result.report["search"]["ram_short_bytes"]
    again = oomless("check", "--gpu", "t4", "--ram", f"{enough // MIB}MiB", "--", *job, cwd=tmp_path, env=NO_HEAP_GAPS)
    assert (result.status, again.status) == (1, 0), again
