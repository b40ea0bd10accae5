"""The verdict, and the gaps that it follows from."""

import json
import random
import shutil
from pathlib import Path

import pytest
from built_records import GIB, SITE, out_of_memory, rehearsal

import oomless
from oomless.diagnose.facts import fact
from oomless.diagnose.gaps import GAPS, Effect
from oomless.diagnose.model import Failure, Gap, Report
from oomless.diagnose.records import diagnose
from oomless.diagnose.verdict import conclude
from oomless.probe.events.data import DataSearched
from oomless.probe.events.fixes import FixFailed
from oomless.probe.events.job import CallRefused, JobStopped
from oomless.probe.events.loops import Growth, LoopCut, NothingLeft, OpenBranches
from oomless.probe.events.process import Crash, Fault, FeatureOff
from oomless.probe.events.training import LoaderBuilt
from oomless.probe.events.values import InventedExit, NotComputed

GOLDEN = Path(__file__).parents[1] / "golden" / "records"


def cut(settled=True, outer=False):
    return LoopCut(SITE, True, 6, 20_000, settled, outer)


def searched(smallest, largest):
    return [DataSearched(1, 1, 500, 90_000, smallest, largest, 7, 1, 100.0)]


def codes(report):
    return [(gap.code, gap.blocks_ok) for gap in report.gaps]


def test_a_job_with_room_and_no_gap_is_ok():
    report = diagnose(rehearsal(cut()))
    assert (report.verdict, report.gaps, report.unsure_because, report.not_reached) == ("ok", [], [], [])


@pytest.mark.parametrize(
    ("events", "code", "has_line"),
    [
        ([cut(settled=False)], "unsettled_loop", True),
        ([cut(), OpenBranches([SITE])], "untaken_branch", True),
        ([cut(), LoaderBuilt(1, 1, "Rows", 8, 0, SITE)], "unused_loader", True),
        ([Growth(SITE, 0, "train", 1 << 20, 4 * GIB, 9, None)], "unbounded_growth", True),
        (searched(100, 900), "partial_search", False),
        ([InventedExit("break", SITE)], "synthetic_exit", True),
        ([NotComputed("aten::foo", "no kernel", SITE)], "not_computed", True),
        ([JobStopped("time")], "out_of_time", False),
        ([JobStopped("scratch", "1 GiB")], "scratch_full", False),
        ([JobStopped("interrupt")], "interrupted", False),
        ([Crash("KeyError", "{braces}", [SITE], thread="logger")], "thread_died", True),
        ([Fault("observe.oom", "KeyError: 1")], "probe_fault", False),
        ([FeatureOff("the dispatcher", "AttributeError")], "feature_off", False),
        ([CallRefused("cuFoo", "It is unknown.")], "cuda_call_refused", False),
        ([FixFailed("recompute", "Net.a", "it changed")], "fix_failed", False),
    ],
)
def test_each_gap_blocks_ok_by_itself(events, code, has_line):
    report = diagnose(rehearsal(*events))
    (gap,) = report.gaps
    assert (report.verdict, gap.code, gap.blocks_ok, report.unsure_because) == ("unsure", code, True, [gap.summary])
    assert (gap.file, gap.line) == ((SITE.file, SITE.line) if has_line else (None, None))
    assert json.loads(report.to_json())["gaps"] == [vars(gap)]


@pytest.mark.parametrize(
    ("events", "code"),
    [([cut(outer=True)], "spread_loop"), ([NothingLeft(SITE)], "endless_loop"), (searched(100, 101), "partial_search")],
)
def test_what_is_shown_to_be_harmless_is_listed_and_leaves_ok(events, code):
    report = diagnose(rehearsal(*events))
    assert (report.verdict, codes(report), report.unsure_because) == ("ok", [(code, False)], [])
    assert report.not_reached == [report.gaps[0].summary]


def test_a_close_fit_and_a_record_with_no_end_are_unsure():
    assert codes(diagnose(rehearsal(peak=int(15.8 * GIB)))) == [("gpu_margin", True)]
    assert codes(diagnose(rehearsal(status=None))) == [("no_end", True)]


def test_running_out_is_firm_whatever_was_not_reached_or_refused():
    report = diagnose(rehearsal(cut(settled=False), CallRefused("cuFoo", "No"), out_of_memory(), status=1))
    assert (report.verdict, codes(report), report.unsure_because) == ("fails", [("unsettled_loop", True)], [])


def test_a_crash_is_the_jobs_own_unless_the_rehearsal_was_in_its_way():
    crash = Crash("RuntimeError", "not supported", [SITE])
    assert diagnose(rehearsal(crash, status=1)).verdict == "fails"
    report = diagnose(rehearsal(CallRefused("cuFoo", "No"), crash, status=1))
    assert (report.verdict, report.failure.kind, codes(report)) == (
        "unsure",
        "not_memory",
        [("cuda_call_refused", True)],
    )


def test_the_worse_of_two_commands_decides():
    def both(first, *second, status=0):
        return diagnose(rehearsal(*first, then=rehearsal(*second, resumes=True, status=status)))

    assert both([]).verdict == "ok"
    assert both([], cut(settled=False)).unsure_because[0].startswith("On resume: ")
    assert both([cut(settled=False)]).verdict == "unsure"
    assert both([CallRefused("cuFoo", "No")], out_of_memory(), status=1).verdict == "fails"


def test_the_verdict_follows_from_the_failure_and_the_gaps_alone():
    chance = random.Random(0)
    for _ in range(500):
        chosen = chance.sample(sorted(GAPS), chance.randrange(4))
        gaps = [
            Gap(code, code, blocks_ok=GAPS[code].effect is not Effect.UNSEEN or chance.random() < 0.5)
            for code in chosen
        ]
        failure = chance.choice([None, Failure("gpu_oom")])
        report = conclude(Report("", "check", failure), gaps)
        excused = any(GAPS[code].effect is Effect.EXCUSE for code in chosen)
        assert (report.verdict == "ok") == (failure is None and not any(gap.blocks_ok for gap in gaps))
        assert (report.verdict == "fails") == (failure is not None and not excused)
        assert (report.verdict == "unsure") == bool(report.unsure_because)


@pytest.mark.parametrize(
    "line", [b'{"event":"OpenBranches","sites":7}', b'{"event":"FromALaterRelease"}', b'{"event":"Gpu']
)
def test_an_event_that_cannot_be_decoded_is_counted_and_is_a_gap(tmp_path, line):
    shutil.copytree(GOLDEN / "check-ok", tmp_path / "record")
    (events,) = tmp_path.glob("record/nodes/*/events.jsonl")
    events.write_bytes(events.read_bytes() + b"\n\r\n")
    assert oomless.explain(tmp_path / "record").verdict == "ok"
    events.write_bytes(line + b"\n" + events.read_bytes() + line)
    report = oomless.explain(tmp_path / "record")
    assert (report.verdict, codes(report)) == ("unsure", [("undecoded_events", True)])
    assert "2 lines" in report.unsure_because[0]


def test_a_fact_is_derived_once_for_each_record_and_a_report_does_not_change_it():
    calls, first, second = [], rehearsal(out_of_memory(), status=1), rehearsal()
    counted = fact(lambda record: calls.append(record) or len(calls))
    assert [counted(first), counted(second), counted(first)] == [1, 2, 1]
    report = diagnose(first)
    before = report.to_json()
    report.failure.step = report.findings[0].remedies[:] = []
    assert diagnose(first).to_json() == before
