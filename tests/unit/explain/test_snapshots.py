"""What `explain` makes of memory snapshots."""

import io
import pickle
import random

import pytest
from snapshot_samples import snapshot, stack

from oomless.diagnose.external.snapshots import diagnose_snapshot
from oomless.errors import UserError
from oomless.record.inputs import Input
from oomless.record.snapshots import read_snapshot
from oomless.record.snapshots.unpickle import unpickle
from oomless.report.html import to_html
from oomless.sizes import MIB


def explain(value):
    data = value if isinstance(value, bytes) else pickle.dumps(value)
    return diagnose_snapshot(read_snapshot(Input(io.BytesIO(data), "memory.pickle")))


def held(report):
    return [(holder.file, holder.line, holder.bytes / MIB) for holder in report.holders]


def test_the_peak_is_shown_by_line():
    report = explain(snapshot())
    (gpu,) = report.gpus
    assert (report.verdict, report.failure, report.findings) == ("unsure", None, [])
    assert held(report) == [("model.py", 7, 50), ("model.py", 8, 30), ("model.py", 3, 20)]
    assert (gpu.index, gpu.peak_allocated_bytes, gpu.peak_reserved_bytes) == (1, 100 * MIB, 160 * MIB)
    assert gpu.final_reserved_bytes == 100 * MIB
    assert [sample.categories["activations"] / MIB for sample in gpu.timeline] == [0, 0, 0, 50, 80, 80, 30]
    assert gpu.timeline[-1].seconds == 2.5
    assert "Fragmentation was 50 MiB" in report.notes[0]


def test_an_oom_is_shown_as_it_stood():
    report = explain(snapshot(oom=True))
    failure, (finding,) = report.failure, report.findings
    assert (failure.kind, failure.allocated_bytes, failure.reserved_bytes) == ("gpu_oom", 50 * MIB, 100 * MIB)
    assert (finding.cause, finding.file, finding.line) == ("fragmentation", "model.py", 9)
    assert held(report) == [("model.py", 8, 30), ("model.py", 3, 20)]


def test_an_expandable_segments_free_space_is_no_fragmentation():
    value = snapshot(oom=True)
    value["segments"][0]["is_expandable"] = True
    report = explain(value)
    assert [finding.cause for finding in report.findings] == ["too_large"]
    assert "Fragmentation was 0" in report.notes[0] and "up to 50 MiB" in report.notes[0]
    assert ("fragmentation" in report.gpus[0].breakdown, report.gpus[0].breakdown["cached"]) == (False, 50 * MIB)
    assert "ALLOC_CONF" not in str(report) and "cached" in to_html(report)


@pytest.mark.parametrize(("size", "is_named"), [(20, True), (90, False)])
def test_an_imbalance_between_gpus_is_named(size, is_named):
    value = snapshot()
    block = {"size": size * MIB, "state": "active_allocated", "frames": stack("build", 3)}
    value["segments"].append({"device": 0, "total_size": size * MIB, "blocks": [block]})
    expected = "held 100 MiB on GPU 1 and 20 MiB on GPU 0. 50 MiB of the difference was made at model.py:7."
    assert [expected in note for note in explain(value).notes if "imbalanced" in note] == [True] * is_named


def test_the_old_formats():
    segments = snapshot()["segments"]
    for block in segments[0]["blocks"]:
        block["history"] = [{"addr": 0, "real_size": 1, "frames": block.pop("frames")}]
    for old in (segments, {"segments": segments, "device_traces": []}):
        assert held(explain(old)) == [(None, None, 30), ("model.py", 3, 20)]


def random_value(rng, depth):
    leaves = [
        None,
        True,
        False,
        rng.random(),
        rng.randrange(-(2 ** rng.randrange(80)), 2**33),
        "é" * rng.randrange(300),
    ]
    if not depth:
        return rng.choice(leaves)
    items = [random_value(rng, rng.randrange(depth)) for _ in range(rng.randrange(9))]
    return rng.choice([items, items * 2, {str(n): item for n, item in enumerate(items)}])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_is_read_as_pickle_reads_it(protocol):
    rng = random.Random(protocol)
    values = [random_value(rng, 4) for _ in range(300)]
    assert unpickle(pickle.dumps([values, values], protocol)) == [values, values]
    assert unpickle(pickle.dumps([tuple(range(n)) for n in range(6)], protocol)) == [list(range(n)) for n in range(6)]


@pytest.mark.parametrize(
    "value",
    [
        {"weights": [1.0]},
        {"segments": [{"total_size": -1, "blocks": []}]},
        {"segments": [{"total_size": "1", "blocks": []}]},
        {"segments": snapshot()["segments"] * 2},
        {"segments": [], "device_traces": [[{"action": "free", "addr": [], "size": 1}]]},
        b"\x80\x02Nr\xff\xff\xff\xff.",  # a memo index that pickle would make 64 GB of room for
    ],
)
def test_other_pickles_are_refused(value):
    with pytest.raises(UserError, match="not of a PyTorch memory snapshot"):
        explain(value)


def test_damaged_snapshots_get_a_report_or_a_message():
    rng, whole, read = random.Random(3), pickle.dumps(snapshot(oom=True)), 0
    for _ in range(2000):
        data = bytearray(whole)
        for _ in range(rng.randrange(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            report = explain(bytes(data))
        except UserError:
            continue
        read += 1
        assert read % 50 or "</html>" in to_html(report)
    assert read > 100


def test_a_snapshot_that_is_too_large_for_the_free_ram_gets_a_message(monkeypatch):
    whole = pickle.dumps(snapshot(oom=True))
    with monkeypatch.context() as short, pytest.raises(UserError, match=r"too large: it takes about .* of RAM"):
        short.setattr("oomless.record.snapshots.available_ram", lambda: len(whole))
        explain(whole)
    monkeypatch.setattr("oomless.record.snapshots.unpickle", lambda _: bytes(1 << 60))
    with pytest.raises(UserError, match="too large: it did not fit"):
        explain(whole)
