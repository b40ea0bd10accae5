"""How a rehearsal reads loaders, datasets and streams."""

import collections
import itertools
import math
import sys
import time
from pathlib import Path

import pytest
import torch
from support import check, oomless
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler

from oomless.probe.forked import in_children
from oomless.probe.rehearse.batches import streams
from oomless.probe.rehearse.batches.endless import never_ends
from oomless.probe.rehearse.batches.loader_parts import LoaderParts
from oomless.probe.rehearse.batches.search import samples_wanted, search
from oomless.probe.rehearse.batches.work import is_truncated

SCRIPT = Path(__file__).parent / "targets" / "data_sources.py"


def on_ranks(count, scenario, folder):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", count]
    return oomless("check", "--gpu", f"2GiB:{count}", "--first-failure", "--", *torchrun, SCRIPT, scenario, cwd=folder)


def blocking(result):
    return {gap["code"] for gap in result.report["gaps"] if gap["blocks_ok"]}


@pytest.mark.parametrize(
    "scenario",
    [
        "kept_iterator_long_row",
        "unaided_long_row",
        "stateful_long_row",
        "long_row_made_by_collate",
        "one_large_batch_of_like_rows",
        "long_row_in_the_second_workers_shard",
        "long_row_behind_a_thread",
        "long_row_in_a_second_stage",
    ],
)
def test_the_one_large_batch_is_found(tmp_path, scenario):
    result = check(SCRIPT, scenario, cwd=tmp_path, gpu="2GiB")
    assert (result.status, result.causes) == (1, ["large_sample"]), result


@pytest.mark.parametrize(
    "scenario", ["long_row_in_a_list_of_indices", "long_row_under_accelerate", "long_row_in_an_absent_ranks_dataset"]
)
def test_a_long_row_of_a_rank_that_did_not_start_is_found(tmp_path, scenario):
    result = on_ranks(4, scenario, tmp_path)
    assert (result.status, result.causes) == (1, ["large_sample"]), result


def test_ranks_whose_streams_end_apart_hang(tmp_path):
    result = on_ranks(2, "ranks_that_end_apart", tmp_path)
    assert (result.status, result.causes) == (1, ["rank_mismatch"]), result


def test_epochs_on_one_kept_iterator_are_shortened_and_finished(tmp_path):
    result = check(SCRIPT, "kept_iterator", cwd=tmp_path)
    assert result.status == 0, result
    assert "epochs finished: 3\n" in result.output


@pytest.mark.parametrize(
    "scenario", ["endless_stream", "endless_sampler_with_a_length", "long_row_beyond_the_last_step"]
)
def test_a_healthy_job_is_ok(tmp_path, scenario):
    result = check(SCRIPT, scenario, cwd=tmp_path, gpu="2GiB")
    assert result.status == 0, result


def test_a_varied_stream_that_is_too_long_to_read_is_a_gap(tmp_path):
    result = check(SCRIPT, "stream_too_long_to_read", cwd=tmp_path)
    assert (result.status, "partial_stream" in blocking(result)) == (3, True), result


class Lengths(torch.utils.data.Dataset):
    def __init__(self, lengths):
        self.lengths = lengths

    def __len__(self):
        return len(self.lengths)

    def __getitem__(self, index):
        return torch.empty(self.lengths[index], dtype=torch.uint8)


class Stream(IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return (torch.zeros(2) for _ in range(self.count))


def searched(lengths, seconds=300, scale=1.0, **options):
    loader = DataLoader(Lengths(lengths), collate_fn=list, **options)
    return search(LoaderParts(loader), time.monotonic() + seconds, scale, topic=None)


def test_a_search_goes_as_far_on_any_number_of_cores(monkeypatch):
    summaries = []
    for cores in (1, 3):
        monkeypatch.setattr("os.sched_getaffinity", lambda _, cores=cores: range(cores))
        summaries.append(searched([1 << 20] * 50_000, scale=0.3, batch_size=4, shuffle=True).summary)
    assert summaries[0] == summaries[1]
    assert 1000 < summaries[0].searched < summaries[0].samples == 50_000
    assert not summaries[0].timed_out


def test_a_search_that_the_clock_ends_says_so():
    summary = searched([8] * 100, seconds=-1).summary
    assert (summary.timed_out, summary.searched, summary.samples) == (True, 1, 100)


def test_samples_that_the_sampler_never_draws_are_not_searched():
    found = searched([8] * 99 + [8000], sampler=SubsetRandomSampler(range(90)))
    assert (found.summary.searched, found.summary.samples, found.summary.largest_bytes) == (90, 90, 8)


@pytest.mark.parametrize(
    ("counts", "total", "wanted"),
    [
        ({8: 100}, 10_000, 10_000),
        ({8: 100}, 20_000, 3000),
        ({8: 99, 80: 1}, 20_000, 20_000),
        ({8: 99, 80: 1}, 90_000, 30_000),
        ({8: 50, 80: 50}, 90_000, 3000),
    ],
)
def test_more_is_searched_where_sizes_vary_without_a_limit(counts, total, wanted):
    assert samples_wanted(collections.Counter(counts), total, work_each=0.001) == wanted


@pytest.mark.parametrize(
    ("count", "options", "batches", "last_rows"),
    [(1002, {}, 251, 2), (1002, {"drop_last": True}, 250, 4), (1002, {"num_workers": 2}, 502, 2)],
)
def test_a_stream_is_counted_as_its_loader_would(count, options, batches, last_rows):
    parts = LoaderParts(DataLoader(Stream(count), 4, **options))
    found = streams.read(parts, None, {}, math.inf, time.monotonic() + 300, 1.0)
    assert (found.length, found.summary.stream, len(found.last.serve())) == (batches, "read", last_rows)
    assert not found.varies


def test_a_child_does_not_move_the_jobs_place_in_a_file(tmp_path):
    (tmp_path / "rows").write_bytes(b"abcdef")
    with open(tmp_path / "rows", "rb", buffering=0) as file:
        file.read(2)
        assert in_children([file.read], 300) == [b"cdef"]
        assert file.read() == b"cdef"


def test_only_a_pile_at_the_largest_size_shows_truncation():
    assert is_truncated({100: 30, 511: 4, 512: 200})
    assert not is_truncated({510: 190, 511: 210, 512: 200})
    assert not is_truncated({100: 3000, 512: 5})


def forever():
    while True:
        for number in range(9):
            if number == 5:
                break
            yield number


def until_nine():
    number = 0
    while True:
        if (number := number + 1) > 9:
            return
        yield number


def passed_on(source):
    for each in source:
        yield each + 1


def numbered_rows():
    numbers = itertools.count()
    for _ in range(9):
        yield next(numbers)


def delegating(source):
    yield from source


@pytest.mark.parametrize(
    ("make", "endless"),
    [
        (forever, True),
        (lambda: passed_on(forever()), True),
        (lambda: delegating(itertools.cycle([1])), True),
        (lambda: (each + 1 for each in itertools.count()), True),
        (lambda: map(abs, forever()), True),
        (until_nine, False),
        (numbered_rows, False),
        (lambda: passed_on(itertools.islice(forever(), 9)), False),
        (lambda: zip(forever(), range(9), strict=False), False),
        (lambda: itertools.repeat(1, 9), False),
    ],
)
def test_an_iterator_is_endless_only_where_its_code_shows_it(make, endless):
    iterator = make()
    next(iterator)
    assert never_ends(iterator) is endless
