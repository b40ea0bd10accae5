"""Which unread parts of datasets and streams stand in the way of "ok"."""

import pytest
from built_records import SITE, rehearsal

from oomless.diagnose.data_coverage import data_gaps
from oomless.probe.events.data import DataSearched, WorstBatchOwed
from oomless.probe.events.training import LoaderBuilt


def searched(largest=100, at_largest=1, samples=None, **more):
    return DataSearched(1, 1, 5000, samples, 100, largest, None, at_largest, 1.0, **more)


def gaps(*ranks):
    """The gaps of a job in which each rank has one loader, and these events."""
    events = []
    for pid, own in enumerate(ranks, 1):
        for event in [LoaderBuilt(1, 1, "Rows", 8, 0, SITE), *own]:
            event.pid = pid
            events.append(event)
    return [(gap.code, gap.blocks_ok) for gap in data_gaps(rehearsal(*events))]


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        (searched(900, samples=5000), []),
        (searched(samples=9000), [("partial_search", False)]),
        (searched(samples=9000, timed_out=True), [("partial_search", True)]),
        (searched(900, 900, samples=9000), [("partial_search", False)]),
        (searched(900, 900, samples=9000, timed_out=True), [("partial_search", True)]),
        (searched(900, stream="read"), []),
        (searched(stream="open"), [("partial_stream", False)]),
        (searched(stream="endless"), [("partial_stream", False)]),
        (searched(stream="endless", timed_out=True), [("partial_stream", True)]),
        (searched(900, 900, stream="open"), [("partial_stream", True)]),
        (searched(900, 900, stream="open", truncated=True), [("partial_stream", False)]),
        (searched(900, 900, stream="endless"), [("partial_stream", False)]),
        (searched(900, 1, stream="endless"), [("partial_stream", True)]),
    ],
)
def test_what_was_not_read_blocks_unless_it_is_shown_to_be_alike(search, expected):
    assert gaps([search]) == expected


@pytest.mark.parametrize(
    ("stream", "readers", "blocks"), [("open", 2, True), ("open", 1, False), ("endless", 2, False)]
)
def test_ranks_may_end_apart_only_if_several_read_streams_with_an_end(stream, readers, blocks):
    ranks = [[searched(stream=stream, ranks_may_part=True)] for _ in range(readers)]
    assert gaps(*ranks) == [("partial_stream", blocks)]


def test_one_ranks_whole_search_does_not_hide_anothers_part():
    assert gaps([searched(900, samples=9000)], [searched(900, samples=5000)]) == [("partial_search", True)]


def test_a_cut_before_the_worst_batch_is_a_gap_until_that_is_served():
    assert gaps([WorstBatchOwed(1, True)]) == [("partial_search", True)]
    assert gaps([WorstBatchOwed(1, True), WorstBatchOwed(1, False)]) == []
