"""What `check` says when it cannot judge a command."""

import json
import sys

import pytest
from support import check, oomless


def refused(result, words):
    assert result.status == 2, result
    assert words in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gpu", "rtx3900", "--", "true"], "rtx3090"),
        (["--gpu", "t4"], "No command was given"),
        (["--gpu", "t4", "--", "no-such-trainer"], "no-such-trainer was not found"),
        (["--gpu", "t4", "--", "SEED=1", "python"], "-- env SEED=1"),
        (["--gpu", "t4", "--", "python train.py --lr 1"], "Write: -- python train.py --lr 1"),
        (["--gpu", "t4", "--", "cd a && python b.py"], "-- bash -c 'cd a && python b.py'"),
        (["--gpu", "t4", "--", __file__, "--lr"], f"-- python {__file__} --lr"),
        (["--gpu", "t4", "--ram", "lots", "--", "true"], "is not a size"),
        (["--gpu", "t4", "--then", "python 'x", "--", "true"], "--then"),
    ],
)
def test_usage_errors_name_the_next_step(tmp_path, arguments, words):
    refused(oomless("check", *arguments, cwd=tmp_path), words)


def test_a_file_of_the_users_in_the_out_folder_is_kept(tmp_path):
    log = tmp_path / "record" / "output.log"
    log.parent.mkdir()
    log.write_text("mine")
    refused(oomless("check", "--gpu", "t4", "--", "true", cwd=tmp_path), "oomless did not write it")
    assert log.read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "words"),
    [("cuda = None", "CPU-only"), ("cuda = '11.7'", "too old")],
)
def test_an_unfit_torch_is_refused(tmp_path, change, words):
    """The installed torch, made to report another build before the probe looks."""
    (tmp_path / "sitecustomize.py").write_text(
        "import importlib.util, os, sys, types\n"
        "folder = importlib.util.find_spec('torch').submodule_search_locations[0]\n"
        "version = sys.modules['torch.version'] = types.ModuleType('torch.version')\n"
        f"exec(open(os.path.join(folder, 'version.py')).read() + '\\n' + {change!r}, vars(version))\n"
        "sys.setprofile(lambda frame, *_: 'torch' in sys.modules and "
        "(setattr(sys.modules['torch'], 'version', version), sys.setprofile(None)))\n"
    )
    refused(check("-c", "import torch", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}), words)


def test_a_command_without_torch_is_unsure(tmp_path):
    result = check("-c", "print('hello')", cwd=tmp_path)
    assert result.status == 3, result
    assert "never imported torch" in result.stdout


def test_a_command_that_fails_before_torch_shows_its_error(tmp_path):
    result = check("-c", "import no_such_module", cwd=tmp_path)
    assert (result.status, result.report["failure"]["kind"]) == (1, "not_memory")
    assert "No module named 'no_such_module'" in result.stdout


def test_a_script_without_the_gpu_is_judged_on_the_host(tmp_path):
    result = check("-c", "import torch; torch.ones(3).sum()", cwd=tmp_path)
    assert result.status == 0, result
    assert "host alone" in result.stdout
    assert json.loads(oomless("explain", "--json", result.folder, cwd=tmp_path).stdout)["verdict"] == "ok"


def test_an_optimizer_that_never_steps_is_unsure(tmp_path):
    program = "import torch; w = torch.ones(3, device='cuda', requires_grad=True); o = torch.optim.Adam([w])"
    result = check("-c", program, cwd=tmp_path)
    assert result.status == 3, result
    assert "never stepped" in result.stdout


def test_a_swallowed_unsupported_call_is_named_and_never_ok(tmp_path):
    program = "import ctypes, torch; torch.ones(1).cuda(); ctypes.CDLL(None).cuFileBufRegister()"
    result = check("-c", program, cwd=tmp_path)
    assert result.status == 3, result
    assert "cuFileBufRegister" in result.stdout


def test_a_close_fit_is_unsure(tmp_path):
    program = "import torch; torch.empty(1620 << 20, dtype=torch.uint8, device='cuda')"
    result = check("-c", program, cwd=tmp_path, gpu="2GiB")
    assert result.status == 3, result
    assert result.report["gpus"][0]["headroom_bytes"] == 28 << 20


def test_writing_past_the_scratch_limit_stops_the_job(tmp_path):
    program = "import time; open('junk', 'wb').write(bytes(30 << 20)); time.sleep(60)"
    result = oomless("check", "--gpu", "t4", "--scratch", "10MiB", "--", sys.executable, "-c", program, cwd=tmp_path)
    assert result.status == 3, result
    assert "--scratch" in result.stdout
