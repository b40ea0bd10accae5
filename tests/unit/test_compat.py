"""The self-tests of CPython's private interfaces. Those of torch's run in every test that starts the probe."""

import random
import sys

import pytest

from oomless.probe.compat import feature, iterators, positions, stdlib, variables
from oomless.probe.events.process import FeatureOff


@pytest.mark.parametrize(
    "each",
    [iterators.FEATURE, variables.READING, variables.SETTING, positions.FEATURE, stdlib.REDUCERS],
    ids=lambda f: f.name,
)
def test_it_works_here_and_leaves_no_trace(each):
    before = random.getstate(), sys.gettrace()
    assert each.works()
    assert (random.getstate(), sys.gettrace()) == before


def test_a_wrong_result_or_an_error_is_recorded_once(monkeypatch):
    events = []
    monkeypatch.setattr(feature, "emit", events.append)
    wrong, missing = feature.Feature("a", lambda: False), feature.Feature("b", lambda: feature.have(sys, "_gone"))
    assert [wrong.works(), missing.works(), missing.works()] == [False] * 3
    assert events == [
        FeatureOff("a", "its self-test gave a wrong result"),
        FeatureOff("b", "AttributeError: module 'sys' has no attribute '_gone'"),
    ]
