"""Options for the tiers of tests and for CI."""

import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that is skipped")
    parser.addoption("--without-torch", action="store_true", help="make importing torch fail")


def pytest_configure(config):
    if config.getoption("--without-torch"):
        sys.modules["torch"] = None


def _fail_if_unexpected(report, config):
    if config.getoption("--no-skips") and report.skipped:
        report.outcome, report.longrepr = "failed", f"This skip was not expected. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_unexpected((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_unexpected((yield), collector.config)
