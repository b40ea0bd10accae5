"""Which crashes hang on synthetic values."""

import pytest

from oomless.diagnose.values import synthetic_crash
from oomless.probe.events.base import Frame
from oomless.probe.events.process import Crash
from oomless.probe.events.training import OptimizerBuilt, Progress
from oomless.probe.events.values import InventedExit, InventedLines, InventedRead, ShapeInvented
from oomless.record.model import Record


def user(line, source=""):
    return Frame("/job/train.py", line, "main", source, user=True)


def library(line, source="", function="check"):
    return Frame("/site-packages/library.py", line, function, source)


RECORD = Record(
    [
        InventedRead(user(10), user(10)),
        InventedRead(library(50), user(20)),
        InventedLines("/job/train.py", asserts=[11], uses=[10, 11, 12, 20], names=["best_state"], saves=True),
        InventedExit("raise", user(14), user(13)),
        ShapeInvented("aten::nonzero", [0, 1], user(30), library(80, function="match")),
    ]
)


@pytest.mark.parametrize(
    ("kind", "message", "stack", "place"),
    [
        ("AssertionError", "", [user(11)], "train.py:11"),
        ("RuntimeError", "diverged", [user(14)], "train.py:14"),
        ("ZeroDivisionError", "", [user(12)], "train.py:12"),
        ("ValueError", "", [library(52, "raise ValueError("), user(20)], "library.py:52"),
        ("RuntimeError", "max(): input.numel() == 0", [library(85, function="match"), user(30)], "library.py:85"),
        ("UnboundLocalError", "cannot access local variable 'best_state'", [user(40)], "train.py:40"),
        ("FileNotFoundError", "best.pt", [library(5), user(41, "torch.load('best.pt')")], "train.py:41"),
    ],
)
def test_a_crash_that_follows_from_them_is_named(kind, message, stack, place):
    assert f"The {kind} at {place} depends on" in synthetic_crash(RECORD, Crash(kind, message, stack)).summary


@pytest.mark.parametrize(
    ("kind", "message", "stack"),
    [
        ("AttributeError", "wieght", [user(12)]),
        ("AssertionError", "", [user(15)]),
        ("ValueError", "bad option", [library(300, "raise ValueError(", "configure"), user(20)]),
        ("RuntimeError", "shapes cannot be multiplied", [library(70, function="match"), user(30)]),
        ("NameError", "name 'modle' is not defined", [user(40)]),
        ("FileNotFoundError", "test.csv", [user(42, "open('test.csv')")]),
        ("RuntimeError", "", []),
    ],
)
def test_another_crash_is_the_scripts_own(kind, message, stack):
    assert synthetic_crash(RECORD, Crash(kind, message, stack)) is None


@pytest.mark.parametrize(
    ("handler", "backwards", "is_excused"), [(user(60), 0, True), (user(60), 1, False), (None, 0, False)]
)
def test_a_crash_after_every_step_was_swallowed_may_follow_from_them(handler, backwards, is_excused):
    events = [
        OptimizerBuilt("Adam", None),
        InventedRead(user(10), user(10), handler),
        Progress("train", 0, backwards, 5),
    ]
    crash = Crash("TypeError", "'NoneType' object is not subscriptable", [user(70)])
    assert (synthetic_crash(Record(events), crash) is not None) == is_excused
