"""The parts that need no job: cgroup files, the size of the record, and rises among noise."""

import itertools
import random

import pytest
from support import MIB

from oomless.host_memory import JobMemory
from oomless.launch.host import monitor
from oomless.probe.events.base import encode
from oomless.probe.events.host import HostSample, ProcessSample
from oomless.probe.inspect.trend import steady_rate

GIB = 1 << 30


def machine(folder, membership, mount, files):
    files = {
        "proc/meminfo": f"MemTotal: {64 << 20} kB\nMemFree: 1 kB\nMemAvailable: {60 << 20} kB\n",
        "proc/vmstat": "oom_kill 40\n",
        "proc/7/cgroup": membership,
        "proc/self/mountinfo": f"20 1 0:5 / /proc rw - proc proc rw\n{mount.format(folder / 'cg')}\n",
        **files,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(text))
    memory = JobMemory(7, folder / "proc")
    return memory.limit_bytes, memory.available_bytes(), memory.oom_kills()


def test_the_limit_of_a_v2_job_holds_for_its_steps(tmp_path):
    files = {
        "cg/job/memory.max": 8 * GIB,
        "cg/job/memory.current": 7 * GIB,
        "cg/job/memory.stat": f"anon 1\ninactive_file {GIB}\nactive_file {GIB}\n",
        "cg/job/step/memory.max": "max\n",
        "cg/job/step/memory.events": "oom 3\noom_kill 2\n",
    }
    assert machine(tmp_path, "0::/job/step\n", "30 1 0:9 / {} rw - cgroup2 cgroup2 rw", files) == (8 * GIB, 3 * GIB, 2)


def test_a_v1_container_sees_only_its_own_group(tmp_path):
    files = {
        "cg/memory.limit_in_bytes": 2 * GIB,
        "cg/memory.usage_in_bytes": GIB,
        "cg/memory.oom_control": "oom_kill_disable 0\noom_kill 1\n",
    }
    mount = "30 1 0:9 /docker/abc {} ro master:3 - cgroup cgroup rw,memory"
    assert machine(tmp_path, "4:memory:/docker/abc\n0::/\n", mount, files) == (2 * GIB, GIB, 1)


def test_without_a_cgroup_the_machine_is_the_limit(tmp_path):
    assert machine(tmp_path, "", "", {}) == (64 * GIB, 60 * GIB, 40)


def test_a_month_of_new_workers_leaves_a_small_record(monkeypatch):
    class Channel:
        size = peak = 0

        def emit(self, sample):
            self.size, self.peak = self.size + len(encode(sample)), max(self.peak, sample.pss_bytes)

    now, channel, chance = 0, Channel(), random.Random(0)
    monkeypatch.setattr(monitor.time, "monotonic", lambda: now)
    recorder, processes = monitor._Recorder(channel), [ProcessSample(n, 1, "python", GIB, GIB) for n in range(160)]
    for now in range(0, 30 * 86400, 20):
        pss = 900 * GIB if now == 2_000_000 else chance.randrange(GIB + now * 1000)
        recorder.add(HostSample(pss, 0, pss // 9, 0, None, 0, chance.randrange(1000), None, 1, processes), False)
    assert channel.size < 15 * MIB
    assert channel.peak == 900 * GIB


@pytest.mark.parametrize("seed", range(20))
def test_a_rise_is_told_from_noise_and_from_warming_up(seed):
    chance, steps = random.Random(seed), range(21)
    noise = [chance.randrange(MIB) for _ in steps]
    assert steady_rate(steps, noise) == 0
    assert steady_rate(steps, [min(step, 8) * MIB + each for step, each in zip(steps, noise, strict=True)]) == 0
    rising = [step * MIB // 2 + each for step, each in zip(steps, noise, strict=True)]
    assert steady_rate(steps, rising) == pytest.approx(MIB / 2, rel=0.2)


def test_batches_that_are_kept_once_are_no_rise():
    steps = range(21)
    for first, second in itertools.combinations(range(22), 2):
        assert steady_rate(steps, [((step >= first) + (step >= second)) * 20 * MIB for step in steps]) == 0
    assert steady_rate(steps, [step // 3 * 3 * MIB for step in steps]) == pytest.approx(MIB, rel=0.1)


def test_a_rise_shows_in_readings_that_grow_rarer():
    steps = [*range(21), 29, 37, 46, 58, 73]
    assert steady_rate(steps, [step * MIB for step in steps]) == pytest.approx(MIB)


V2 = "30 1 0:9 / {} rw - cgroup2 cgroup2 rw"
V1 = "30 1 0:9 /pod/box {} ro - cgroup cgroup rw,memory"


@pytest.mark.parametrize(
    ("membership", "mount", "files", "limit", "available"),
    [
        ("0::/a\n", V2, {"cg/a/memory.high": 16 * GIB, "cg/a/memory.max": "max", "cg/a/memory.current": GIB}, 16, 15),
        (
            "4:memory:/pod/box\n",
            V1,
            {"cg/memory.limit_in_bytes": 1 << 62, "cg/memory.stat": f"hierarchical_memory_limit {8 * GIB}\n"},
            8,
            8,
        ),
        (
            "0::/\n",
            V2,
            {"cg/memory.max": 12 * GIB, "cg/memory.current": 10 * GIB, "cg/memory.stat": f"slab_reclaimable {8 * GIB}"},
            12,
            10,
        ),
        (
            "0::/job/step\n",
            V2,
            {
                **{f"cg/{group}/memory.max": 24 * GIB for group in ("job", "job/step")},
                "cg/job/memory.current": 23 * GIB,
                "cg/job/step/memory.current": 2 * GIB,
            },
            24,
            1,
        ),
    ],
    ids=["memory.high", "an unseen parent", "cached inodes", "another step is large"],
)
def test_every_limit_counts_and_what_can_be_reclaimed_does_not(tmp_path, membership, mount, files, limit, available):
    assert machine(tmp_path, membership, mount, files)[:2] == (limit * GIB, available * GIB)
