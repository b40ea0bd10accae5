"""What a DataLoader's workers cost, through the real commands."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import MIB, check, line_of, run

from oomless.diagnose.records import diagnose
from oomless.probe.events.host import HostSample, WorkerTrend
from oomless.record.model import Record
from oomless.record.reader import read_record

TARGETS = Path(__file__).parent / "targets"
INDEXED = TARGETS / "indexed.py"
SMALL_HOST = ("--ram", "900MiB")


def private_peak(result):
    """Other processes on this machine change the job's share of torch's libraries, so that is left out."""
    peak = max(read_record(result.folder).of(HostSample), key=lambda sample: sample.pss_bytes)
    return result.report["host"]["peak_pss_bytes"] - peak.file_bytes


@pytest.fixture(scope="module")
def forked_list(tmp_path_factory):
    return check(INDEXED, cwd=tmp_path_factory.mktemp("list"), options=SMALL_HOST)


def test_forked_workers_copy_a_wrapped_list(forked_list):
    assert (forked_list.status, forked_list.report["failure"]["kind"]) == (1, "host_oom"), forked_list
    finding = forked_list.report["findings"][0]
    assert (finding["cause"], finding["line"]) == ("worker_memory", line_of(INDEXED, "self.index ="))
    assert finding["evidence"]["attribute"] == "dataset.dataset.datasets[0].index"
    assert finding["evidence"]["start_method"] == "fork"
    assert finding["remedies"][0]["same_results"] and not finding["remedies"][-1]["same_results"]


def test_the_workers_are_sampled_after_the_batches_that_measured_them(forked_list):
    record = read_record(forked_list.folder)
    measured = record.first(WorkerTrend)
    later = [sample for sample in record.of(HostSample) if sample.time > measured.time]
    assert measured.pid in {process.pid for sample in later for process in sample.processes}


def test_the_projection_agrees_with_a_real_run(forked_list, tmp_path):
    real = run(INDEXED, "--pause", cwd=tmp_path)
    assert (real.status, real.causes) == (0, []), real
    assert private_peak(forked_list) == pytest.approx(private_peak(real), rel=0.15)
    roles = {process["role"] for process in real.report["host"]["processes"]}
    assert roles >= {"main", "worker 0 of main", "worker 3 of main"}


def test_an_array_is_not_copied(tmp_path):
    result = check(INDEXED, "--index", "array", cwd=tmp_path, options=SMALL_HOST)
    assert (result.status, result.causes) == (0, []), result


def test_a_cache_in_the_workers_is_projected_over_the_epoch(tmp_path):
    result = check(INDEXED, "--index", "array", "--cache", cwd=tmp_path, options=SMALL_HOST)
    assert result.report["failure"]["projected"], result
    finding = result.report["findings"][0]
    assert (finding["cause"], finding["line"]) == ("worker_memory", line_of(INDEXED, "self.cache ="))
    assert finding["evidence"]["attribute"] == "dataset.dataset.datasets[0].cache"
    assert finding["evidence"]["kept_bytes"] == pytest.approx(500_000 * 4100, rel=0.1)


@pytest.fixture(scope="module")
def spawned(tmp_path_factory):
    return run(TARGETS / "spawned.py", cwd=tmp_path_factory.mktemp("spawned"))


def test_a_slow_start_is_named_in_a_run_that_ends_well(spawned):
    assert (spawned.status, spawned.report["verdict"], spawned.causes) == (0, "ok", ["slow_worker_start"]), spawned
    finding = spawned.report["findings"][0]
    assert finding["line"] == line_of(TARGETS / "spawned.py", "sum(large)")
    assert (finding["evidence"]["attribute"], finding["evidence"]["start_method"]) == ("dataset.names", "spawn")
    assert finding["evidence"]["seconds"] > 3
    assert finding["evidence"]["pickled_bytes"] == pytest.approx(15 * MIB, rel=0.1)


def test_a_rehearsal_names_a_slow_start_too(tmp_path):
    result = check(TARGETS / "spawned.py", cwd=tmp_path)
    assert result.causes == ["slow_worker_start"], result


def test_a_real_run_names_the_list_that_forked_workers_copy(with_small_cgroup):
    result = with_small_cgroup("run", "--", sys.executable, INDEXED, "--pause")
    assert result.causes[:1] == ["worker_memory"], result
    assert result.report["findings"][0]["line"] == line_of(INDEXED, "self.index =")


def test_slow_imports_alone_are_no_finding(spawned):
    events = [event for event in read_record(spawned.folder).events if getattr(event, "loader", 1) == 1]
    assert diagnose(Record(events)).findings == []


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGKILL"])
def test_a_worker_that_dies_with_ram_to_spare_is_a_worker_crash(name, tmp_path):
    result = run(TARGETS / "dying.py", name, 2, cwd=tmp_path)
    assert (result.report["failure"]["kind"], result.causes) == ("worker_crash", []), result


def test_datasets_are_named_and_weighed_without_running_their_code():
    done = subprocess.run([sys.executable, TARGETS / "inspected.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for path, (found, estimate, true_bytes) in json.loads(done.stdout).items():
        assert found == path
        assert estimate == pytest.approx(true_bytes, rel=0.25), path
