"""One copy for all processes, and none after them."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

RANK = Path(__file__).parent / "targets" / "ranks.py"
METHODS = ("fork", "spawn", "forkserver")


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:

        def rank(count, *methods):
            command = [sys.executable, RANK, str(count), *methods]
            return stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

        yield rank


def report(process):
    return json.loads(process.stdout.readline())


def test_children_of_every_kind_use_the_parents_copy(start):
    parent = report(start(3000, *METHODS))
    assert len(parent["memfds"]) == 2
    for method in METHODS:
        assert parent[method] == [parent["memfds"], sum(range(3000)), 7]


def test_ranks_share_what_is_equal_and_free_their_originals(start):
    first, second, other = map(report, [start(100_000), start(100_000), start(3001)])
    assert first["memfds"] == second["memfds"]
    assert len(set(first["memfds"]) & set(other["memfds"])) == 1  # the names, but not the rows
    assert first["left_mib"] < 0.25 * first["plain_mib"]


def test_a_killed_owner_takes_nothing_away_and_leaves_nothing(start):
    owner = start(3002)
    inodes = report(owner)["memfds"]
    links = [link for link in Path(f"/proc/{owner.pid}/fd").iterdir() if "memfd:oomless" in str(link.readlink())]
    assert {link.stat().st_nlink for link in links} == {0}  # no name to outlive its users
    borrower = start(3002)
    assert report(borrower)["memfds"] == inodes
    owner.kill()
    owner.wait()
    assert borrower.communicate()[0] == b"3001\n"
    assert not set(report(start(3002))["memfds"]) & set(inodes)
