"""Records of stalled and distributed jobs, whole and damaged."""

import copy
import io
import json
import random

import pytest

from oomless.diagnose.fake_ranks import needs_all_ranks
from oomless.diagnose.records import diagnose
from oomless.errors import UserError
from oomless.launch.stacks import parse_dump
from oomless.probe.events.base import Frame, encode
from oomless.probe.events.gpu import CardOpened, GpuMemory, OutOfMemory
from oomless.probe.events.job import CardInfo, JobEnded, JobStarted
from oomless.probe.events.process import Crash, RankJoined, TorchImported
from oomless.probe.events.ranks import AllRanksNeeded, ChildEnded, RankFinished, RanksLeftOut
from oomless.probe.events.stall import ProcessState, StacksTaken, Stalled
from oomless.probe.events.training import Progress
from oomless.record.folder import mark_as_record
from oomless.record.reader import read_record
from oomless.report.html import to_html
from oomless.report.json import to_json
from oomless.report.terminal import print_report

GIB = 1 << 30
AT = [Frame("/job/train.py", 9, "main", "loss.item()", True)]
ODD_VALUES = [None, 0, -1, 1, 3, 1 << 62, 1e18, -0.5, "", "\x1b[2J", "\ud800", [], [[]], {}, True]


def lines(*events):
    """Each is a pid and an event, a second after the one before."""
    return [{**json.loads(encode(event)), "pid": pid, "time": 100.0 + n} for n, (pid, event) in enumerate(events)]


def read(folder, events, damage=lambda content: content):
    mark_as_record(folder)
    (folder / "nodes" / "a").mkdir(parents=True, exist_ok=True)
    (folder / "nodes/a/events.jsonl").write_bytes(damage("".join(json.dumps(each) + "\n" for each in events).encode()))
    return read_record(folder)


def job(*events, world=4, status=0):
    start = [(1, JobStarted(["torchrun"], "/job", True, [CardInfo("GPU", 8 * GIB)] * world, f"8GiB:{world}"))]
    start += [(2, TorchImported(1, "3.11", "2.4", "12.1")), (2, RanksLeftOut(2, world, 2, world))]
    for rank in (0, 1):
        own = [RankJoined(rank, world, rank), CardOpened(rank, "GPU", 8 * GIB), Progress("train", 3, 3, 3)]
        start += [(10 + rank, each) for each in (*own, GpuMemory(rank, "train", 3, GIB, GIB, GIB))]
    return lines(*start, *events, (1, JobEnded(status)))


def rank(number, **fields):
    return ProcessState(10 + number, 2, "python", threads=[AT], rank=number, **fields)


OUT_OF_MEMORY = OutOfMemory(1, 1, GIB, 7 * GIB, 7 * GIB, 0, 8 * GIB, "out of memory", AT, "train", 3)
WORKER = ProcessState(20, 10, "python", threads=[AT], worker=0, doing="loading", sample=5)
SEEDS = [
    job((11, OUT_OF_MEMORY), (1, Stalled(10, [rank(0), rank(1)])), status=-9),
    job((1, Stalled(10, [rank(0, doing="waiting for a batch"), rank(1), WORKER])), status=-9),
    job((1, StacksTaken([rank(0, collectives=2), rank(1)], "Timed out waiting 9ms for recv")), status=1),
    job((11, RankFinished()), (10, Crash("RuntimeError", "Connection closed by peer", AT)), status=1),
    job((2, ChildEnded(11, -9)), status=1),
]


def test_a_rank_that_swallowed_its_error_is_the_cause_of_the_hang(tmp_path):
    report = diagnose(read(tmp_path, SEEDS[0]))
    assert (report.failure.kind, report.failure.rank, report.findings[0].cause) == ("gpu_oom", 1, "hang_after_oom")


def test_ranks_that_wait_alike_are_no_mismatch(tmp_path):
    report = diagnose(read(tmp_path, job((1, Stalled(10, [rank(0), rank(1)])), status=-9)))
    assert (report.failure.kind, report.findings) == ("hang", [])


@pytest.mark.parametrize("event", [AllRanksNeeded("it is a pipeline"), CardOpened(0, "GPU", 8 * GIB)])
def test_where_ranks_differ_a_small_job_is_repeated_and_a_large_one_is_unsure(tmp_path, event):
    assert not needs_all_ranks(read(tmp_path, job()))
    assert needs_all_ranks(read(tmp_path, job((11, event))))
    large = read(tmp_path, job((11, event), world=64))
    assert not needs_all_ranks(large)
    assert diagnose(large).verdict == "unsure"


def mutate(value, draw):
    if not value or not isinstance(value, (dict, list)) or draw.random() < 0.15:
        return copy.deepcopy(draw.choice(ODD_VALUES))
    key = draw.choice(list(value)) if isinstance(value, dict) else draw.randrange(len(value))
    value[key] = mutate(value[key], draw)
    return value


def damaged(events, draw):
    events = [copy.deepcopy(each) for each in events if draw.random() > 0.08]
    for _ in range(draw.randrange(1, 12)):
        index = draw.randrange(len(events))
        events[index] = mutate(events[index], draw)
    return events


@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_a_damaged_record_gives_a_report_or_a_clear_error(tmp_path, seed):
    draw, reports = random.Random(seed), 0
    for _ in range(40):
        try:
            record = read(tmp_path, damaged(SEEDS[seed], draw), lambda content: content[: -draw.randrange(1, 200)])
        except UserError:
            continue
        report, screen = diagnose(record), io.StringIO()
        print_report(report, screen)
        assert json.loads(to_json(report))["verdict"] == report.verdict
        assert to_html(report).encode() and "\x1b[2J" not in screen.getvalue()
        reports += 1
    assert reports >= 15


@pytest.mark.parametrize("events", SEEDS)
def test_a_record_that_is_cut_anywhere_is_never_ok(tmp_path, events):
    for length in range(1, len(events) + 1):
        assert diagnose(read(tmp_path, events[:length])).verdict != "ok"


def test_stack_dumps_keep_any_file_name_and_survive_a_cut():
    draw = random.Random(0)
    for _ in range(200):
        file = "/" + "".join(draw.choices('ab ",é学😀', k=8)) + ".py"
        name = file.encode("ascii", "backslashreplace")
        dump = b'Thread 0x2 (most recent call first):\n  File "b.py", line 2 in side\n\n'
        dump += b'Current thread 0x1 (most recent call first):\n  File "%s", line 7 in main\n' % name
        main, side = parse_dump(dump, "/job")
        assert [(each.file, each.line) for each in main + side] == [(file, 7), ("/job/b.py", 2)]
        assert len(parse_dump(dump[: draw.randrange(len(dump))], "/job")) <= 2
