"""Real commands against imitations of a cluster's NVML, of its kills and of its Slurm jobs."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import MIB, OOMLESS, check, oomless, run

from oomless.probe.events.host import CardUse
from oomless.record.reader import read_record

TARGETS = Path(__file__).parent / "targets"
FILLS = "import time, torch; time.sleep(1); kept = [torch.empty(50 << 20, device='cuda') for _ in range(99)]"


def with_nvml(behaviour, code, folder, gpu, options=()):
    env = {"PYTHONPATH": str(TARGETS / "nvml"), "NVML_IS": behaviour}
    return run("-c", code, cwd=folder, gpu=gpu, env=env, options=options, timeout=120)


def test_gpus_are_matched_by_uuid_and_a_denied_one_is_passed_over(tmp_path):
    result = with_nvml("reordered", FILLS, tmp_path, "4GiB:3")
    assert result.report["failure"]["gpu"] == 2, result
    assert {use.card for use in read_record(result.folder).of(CardUse) if use.own_bytes} == {2}


def test_under_the_hosts_process_ids_the_job_is_not_its_own_neighbour(tmp_path):
    result = with_nvml("outside", FILLS, tmp_path, "4GiB")
    assert result.report["failure"]["kind"] == "gpu_oom" and "other_process" not in result.causes, result
    assert {use.other_bytes for use in read_record(result.folder).of(CardUse)} == {None}


def test_a_driver_that_blocks_delays_no_report(tmp_path):
    options = ["--stall-after", "1", "--on-stall", "kill"]
    result = with_nvml("blocked", "import time; time.sleep(600)", tmp_path, "t4", options)
    assert (result.status, result.report["failure"]["kind"]) == (124, "hang"), result


def test_a_kill_of_the_whole_container_near_its_limit_is_explained(tmp_path):
    """The job fills an imitated cgroup, and then all die at once, as with memory.oom.group."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif 'oomless' in sys.orig_argv:\n    from oomless.host_memory import JobMemory\n"
        f"    JobMemory.available_bytes = lambda self: {200 * MIB} if os.path.exists('full') else self.limit_bytes\n"
    )
    job = [sys.executable, "-c", "import time; time.sleep(0.5); open('full', 'w'); time.sleep(600)"]
    command, env = [*OOMLESS, "run", "--out", "record", "--", *job], {**os.environ, "PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, start_new_session=True) as pod:
        try:
            assert any(b"oomless explain" in line for line in pod.stderr)
            assert json.loads(oomless("explain", "--json", "record", cwd=tmp_path).stdout)["failure"] is None
        finally:
            os.killpg(pod.pid, signal.SIGKILL)
    report = json.loads(oomless("explain", "--json", "record", cwd=tmp_path).stdout)
    assert (report["verdict"], report["failure"]["kind"]) == ("fails", "host_oom")


@pytest.mark.parametrize("with_supervisor", [False, True], ids=["alone", "and its supervisor"])
def test_sigkill_of_check_leaves_no_process(tmp_path, with_supervisor):
    job = ["sh", "-c", "setsid sleep 600 & sleep 600 & echo started; wait"]
    command = [*OOMLESS, "check", "--gpu", "t4", "--out", "record", "--", *job]
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)}) as front:
        while not any(path.stat().st_size for path in tmp_path.glob("record/output.log")):
            assert front.poll() is None
        processes = psutil.Process(front.pid).children(recursive=True)
        for victim in [*processes[:with_supervisor], front]:
            victim.kill()

    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(is_alive, processes)):
        assert time.monotonic() < deadline, list(filter(is_alive, processes))
        time.sleep(0.05)


def test_a_service_on_loopback_is_named_and_a_real_jobs_port_is_left_alone(tmp_path):
    code = """if True:
        import os, socket, sys
        own = socket.create_server(("", int(os.environ["MASTER_PORT"])))
        assert own.getsockname()[1] == int(os.environ["MASTER_PORT"])
        for port in (os.environ["MASTER_PORT"], sys.argv[1]):
            socket.create_connection(("localhost", int(port)))
        own.accept()
    """
    with socket.create_server(("127.0.0.1", 0)) as service, socket.create_server(("127.0.0.1", 0)) as real_job:
        port, env = service.getsockname()[1], {"MASTER_PORT": str(real_job.getsockname()[1])}
        result = check("-c", code, port, cwd=tmp_path, env=env)
    assert result.report["failure"] is None, result
    assert [note for note in result.report["notes"] if "service" in note] == [
        f"The rehearsal reached a service on this machine (127.0.0.1:{port}), which may now hold junk from it."
    ]


HEAD = "#!/bin/bash\n#SBATCH --nodes=2 --gres=gpu:8\n"
MEET = "export MASTER_PORT=29517 MASTER_ADDR=$(scontrol show hostnames $SLURM_JOB_NODELIST | head -n 1)\n"
TORCHRUN = "-m torch.distributed.run --nnodes $SLURM_NNODES --nproc-per-node 8 --rdzv-endpoint $MASTER_ADDR:29517"


@pytest.mark.parametrize(
    ("script", "visible"),
    [
        (f"{HEAD}#SBATCH --ntasks-per-node=8\n{MEET}srun -u {sys.executable} {TARGETS / 'task.py'}", 8),
        (f"{HEAD}{MEET}srun {sys.executable} {TORCHRUN} --virtual-local-rank {TARGETS / 'task.py'}", 1),
    ],
    ids=["a task for each rank", "torchrun on each node"],
)
def test_a_batch_script_is_rehearsed_from_inside_another_slurm_job(tmp_path, script, visible):
    (tmp_path / "job.sh").write_text(script)
    outer = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "3", "SLURM_PROCID": "2"}
    result = oomless("check", "--gpu", "t4:16", "--", "sbatch", "job.sh", cwd=tmp_path, env=outer)
    assert result.status == 0, result
    assert all(f"rank {rank} of 16 sees {visible}\n" in result.output for rank in (0, 1)), result
    assert [gpu["peak_allocated_bytes"] >> 30 for gpu in result.report["gpus"]] == [4] * 16


@pytest.mark.parametrize("script", [f"\ufeff{HEAD}", HEAD.replace("\n", "\r\n")], ids=["BOM", "CRLF"])
def test_a_batch_script_that_slurm_would_refuse_is_not_misread(tmp_path, script):
    (tmp_path / "job.sh").write_bytes(script.encode())
    result = oomless("check", "--gpu", "t4", "--", "sbatch", "job.sh", cwd=tmp_path)
    assert result.status == 1 and "Unix line breaks" in result.report["failure"]["message"], result
