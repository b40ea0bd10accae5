"""Options for the tiers of tests and for CI."""

import re
import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--expected-skips", metavar="REGEX", help="fail a test that is skipped for any other reason")
    parser.addoption("--without-torch", action="store_true", help="make importing torch fail")


def pytest_configure(config):
    if config.getoption("--without-torch"):
        sys.modules["torch"] = None


def _fail_if_unexpected(report, config):
    expected = config.getoption("--expected-skips")
    if expected is not None and report.skipped and not re.search(expected, reason := str(report.longrepr[-1])):
        report.outcome, report.longrepr = "failed", f"This skip was not expected. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_unexpected((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_unexpected((yield), collector.config)
