"""The table of causes, and the rules that records and logs share."""

import io
import typing

import pytest
from built_records import GIB, SITE, out_of_memory, rehearsal

import oomless
from oomless.diagnose.causes.catalog import CAUSES
from oomless.diagnose.model import Cause
from oomless.diagnose.records import diagnose
from oomless.probe.events.census import Census, LargeSample, LevelRose, TensorHolder
from oomless.probe.events.gpu import BatchInfo, OomOutcome

BY_FIGURES = {
    "single_huge_request": {"requested": 14 * GIB, "allocated": 3 * GIB, "reserved": 3 * GIB, "free": 12 * GIB},
    "fragmentation": {"requested": 2 * GIB, "allocated": 11 * GIB},
    "memory_fraction": {"allocated": 7 * GIB, "reserved": 7 * GIB, "free": 17 * GIB // 2, "allowed": 15 * GIB // 2},
    "other_process": {"allocated": 5 * GIB, "reserved": 5 * GIB},
    "too_large": {},
}


def census(phase, *kept, **fields):
    return Census(0, phase, 1, 15 * GIB, {"activations": 13 * GIB, "parameters": 2 * GIB}, kept=list(kept), **fields)


def findings(*events):
    return diagnose(rehearsal(*events, status=1)).findings


def test_every_cause_is_in_the_table():
    assert sorted(CAUSES) == sorted(typing.get_args(Cause))


@pytest.mark.parametrize("cause", BY_FIGURES)
def test_a_record_and_its_log_get_the_same_cause(cause):
    error = out_of_memory(**BY_FIGURES[cause])
    (recorded,) = findings(error)
    (logged,) = oomless.explain(io.BytesIO(f"RuntimeError: {error.message}".encode())).findings
    assert (recorded.cause, logged.cause, recorded.line) == (cause, cause, SITE.line)
    if cause not in ("other_process", "too_large"):  # for which a record knows more
        assert recorded.summary == logged.summary and all(each in logged.remedies for each in recorded.remedies)


@pytest.mark.parametrize(
    ("phase", "evidence", "cause", "variable"),
    [
        ("validation", [census("validation", TensorHolder("pred", 8 * GIB, 8 * GIB))], "eval_keeps_graph", "pred"),
        ("validation", [census("validation", graph_bytes=8 * GIB, uses_gradients=True)], "validation", None),
        ("train", [census("train", TensorHolder("state", GIB, 0, checkpoint=SITE))], "checkpoint_load", "state"),
        (
            "train",
            [census("train", TensorHolder("losses", 9 * GIB, 9 * GIB, 90)), LevelRose(1, "train", GIB // 10, 90)],
            "growing_memory",
            "losses",
        ),
        ("optimizer", [], "optimizer_state", None),
    ],
)
def test_what_held_the_memory_names_the_cause(phase, evidence, cause, variable):
    (found,) = findings(out_of_memory(phase=phase), *evidence)
    assert (found.cause, found.evidence.get("variable")) == (cause, variable)
    assert found.summary and found.remedies


def test_a_swallowed_error_comes_before_its_cause_and_a_recovered_one_is_none():
    error = out_of_memory()
    error.batch = BatchInfo(1, 1, 9, [[8, 4096]], 4000)
    found = findings(error, LargeSample(1, 1000, 77, [4096]), OomOutcome(1, False, 1))
    assert [each.cause for each in found] == ["swallowed_oom", "large_sample"]
    assert [remedy.fix for remedy in found[1].remedies] == ["offload_above", None]
    assert diagnose(rehearsal(out_of_memory(), OomOutcome(1, True, 0))).verdict == "ok"
