"""NFS, a kill of the whole container, signs of work and Slurm's options, against imitations of each."""

import dataclasses
import os
import time

import pytest
from built_records import GIB, rehearsal

from oomless.diagnose.records import diagnose
from oomless.launch.nodes import Node
from oomless.launch.usage import JobUsage, Usage, Writeback
from oomless.probe.events.host import HostLimits, HostSample
from oomless.probe.events.job import CardInfo, CardOverhead
from oomless.probe.events.process import RankJoined
from oomless.probe.events.stall import COLLECTIVE_TIMEOUT, Stalled
from oomless.probe.events.training import Progress
from oomless.record.status import NodeStatus
from oomless.rehearse.sandbox.environment import without_trackers
from oomless.rehearse.slurm import without_slurm
from oomless.rehearse.slurm.allocation import SlurmAllocation, directives, parse_options

SECOND_OF_TWO = {"SLURM_NNODES": "2", "SLURM_PROCID": "1", "SLURM_JOB_ID": "5"}


@pytest.mark.parametrize(
    ("files", "age", "is_kept"),
    [
        (["heartbeat.json", "events.jsonl"], 5, True),  # NFS shows another machine's new file as empty
        ([], 0, True),  # without locks, it may not even have that yet
        (["heartbeat.json", "events.jsonl"], 900, False),
        (["events.jsonl"], 5, False),  # a rehearsal's
    ],
)
def test_a_starting_machine_spares_one_whose_first_beat_has_not_arrived(tmp_path, files, age, is_kept):
    other = tmp_path / "nodes" / "first-1"
    other.mkdir(parents=True)
    for name in files:
        (other / name).touch()
    os.utime(other, (time.time() - age,) * 2)
    Node(tmp_path, ["python"], SECOND_OF_TWO).clear_earlier_jobs()
    assert other.exists() == is_kept


def test_the_first_beat_is_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    Node(tmp_path, ["python"], SECOND_OF_TWO).join(tmp_path / "nodes" / "second-1")
    assert len(synced) == 1 and synced[0] > 0


def real_run(left, *later, throttles=False):
    sample = HostSample(8 * GIB - left, 0, 0, 0, None, left, 9, 1024, 1)
    record = rehearsal(HostLimits(8 * GIB, True, None, throttles), sample, *later, status=None)
    record.job.rehearsal = False
    return record


BEAT = NodeStatus("pod", 1, "pod", None, 0, 107)


@pytest.mark.parametrize(
    ("left", "status", "ran_out"),
    [
        (GIB // 10, None, True),
        (4 * GIB, None, False),
        (4 * GIB, dataclasses.replace(BEAT, available_bytes=GIB, fallen_bytes=GIB), True),
        (GIB // 10, dataclasses.replace(BEAT, available_bytes=4 * GIB), False),
    ],
)
def test_a_record_that_breaks_off_near_the_limit_is_a_kill_for_lack_of_ram(left, status, ran_out):
    record = real_run(left)
    record.cut_off = {"": status}
    report = diagnose(record)
    assert (report.verdict, report.failure and report.failure.kind) == (
        ("fails", "host_oom") if ran_out else ("unsure", None)
    )


def test_a_job_that_still_runs_or_outlived_oomless_was_not_killed():
    assert diagnose(real_run(0)).failure is None
    record = real_run(0, *(Progress("train", step, step, step) for step in range(9)))
    record.cut_off = {"": None}
    assert diagnose(record).failure is None


def test_a_hang_at_memory_high_is_said_to_be_throttling():
    assert any("memory.high" in note for note in diagnose(real_run(0, Stalled(300, []), throttles=True)).notes)


@pytest.mark.parametrize(
    ("main", "side", "is_work"),
    [
        (Usage(), Usage(0.1, 700, read_bytes=900_000, calls=6000), False),  # a tracker lists 3,000 processes
        (Usage(3), Usage(0.1, 700, read_bytes=900_000, calls=6000), False),  # while the main thread spins
        (Usage(), Usage(read_bytes=900_000, calls=6000, storage_bytes=900_000), True),  # small files on a disk
        (Usage(read_bytes=900_000, calls=6000), Usage(), True),
        (Usage(), Usage(written_bytes=1 << 30, calls=100), True),
        (Usage(major_faults=100), Usage(), True),  # a mapped checkpoint on a slow disk
        (Usage(), Usage(3, 9000), True),
    ],
)
def test_what_counts_as_work(main, side, is_work):
    whole = Usage._make(map(sum, zip(main, side, strict=True)))
    assert JobUsage(3, {1: whole}, {1: main}).worked_since(JobUsage(0)) == is_work


def test_a_long_fsync_advances_and_a_dead_disk_beside_other_writers_does_not():
    def advances(gibs):
        writeback = Writeback()
        return [writeback.advances(JobUsage(unwritten_bytes=each * GIB)) for each in gibs][1:]

    assert advances([9, 8, 7]) == [True, True]
    assert advances([9, 10, 9, 11, 9]) == [False] * 4


@pytest.mark.parametrize("text", ["timeout - timeout watchdog detected operation timeout", "NCCL operation timed out"])
def test_the_timeouts_of_nccl2_are_known(text):
    assert COLLECTIVE_TIMEOUT.search(text)


def test_nccl2_needs_more_room_for_an_ok():
    def verdict(backend):
        record = rehearsal(RankJoined(0, 8, 0, backend), CardOverhead(0, GIB, 1, 1), peak=10 * GIB)
        record.job.cards = [CardInfo("GPU", 16 * GIB, "sm_90")]
        return diagnose(record).verdict

    assert (verdict("nccl"), verdict("nccl2")) == ("ok", "unsure")


@pytest.mark.parametrize(
    ("line", "outer", "expected"),
    [
        ("python x", {}, (1, 1, 16, None)),
        ("-u -N 2 --ntasks-per-node 8 --gres=gpu:a100:8 python x", {}, (2, 16, 8, None)),
        ("--exclusive -n4 -p gpu --gpus-per-task=1 python x", {}, (1, 4, 4, 1)),
        ("--nodes=2-4 --gpus-per-node v100:4 -- python x", {}, (2, 2, 4, None)),
        ("python x", {"SLURM_NTASKS": "8", "SLURM_JOB_NUM_NODES": "2"}, (2, 8, 8, None)),
        ("-n 1 python x", {"SLURM_NTASKS": "8", "SLURM_JOB_NUM_NODES": "2"}, (1, 1, 16, None)),
    ],
)
def test_what_srun_would_start(tmp_path, line, outer, expected):
    _, environment = without_slurm(["srun"], outer, tmp_path / "bin", 16)
    options, command = parse_options(line.split(), "srun")
    assert (command, SlurmAllocation.of(options, environment, 16)) == (["python", "x"], SlurmAllocation(*expected))


def test_directives_end_at_the_first_command():
    script = "#!/bin/bash\r\n#SBATCH -N 2  # two\r\n\r\n##SBATCH -n 9\r\n#SBATCH --job-name='a b'\r\nls\r\n#SBATCH -n 3"
    assert directives(script) == {"nodes": "2", "job-name": "a b"}


def test_a_rehearsal_is_no_task_of_the_job_that_it_runs_in(tmp_path):
    kept = {"SLURM_JOB_ID": "5", "SLURM_CPUS_PER_TASK": "8", "SLURM_ARRAY_TASK_ID": "3", "PATH": ""}
    _, environment = without_slurm(["python"], {**kept, "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, tmp_path / "bin", 1)
    assert {name: value for name, value in environment.items() if not name.startswith("OOMLESS_")} == kept


def test_swanlab_is_off_and_trackio_local(tmp_path):
    environment = without_trackers({"TRACKIO_SPACE_ID": "me/runs"}, tmp_path)
    assert environment["SWANLAB_MODE"] == "disabled" and "TRACKIO_SPACE_ID" not in environment
