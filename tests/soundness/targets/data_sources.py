"""Training from loaders, samplers and streams of many kinds. A batch with a LONG row needs several GiB."""

import itertools
import os
import queue
import sys
import threading

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import BatchSampler, DataLoader, Dataset, IterableDataset

LONG = 400_000

torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
model = nn.Sequential(nn.Linear(1, 512), nn.ReLU(), nn.Linear(512, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
if "RANK" in os.environ:
    dist.init_process_group("nccl")
    model = nn.parallel.DistributedDataParallel(model)


def row(length):
    return torch.zeros(length, dtype=torch.uint8)


def pad(rows):
    return pad_sequence(rows, batch_first=True)


def train(batches):
    for batch in batches:
        optimizer.zero_grad()
        model(batch.cuda().float()[..., None]).mean().backward()
        optimizer.step()


class Rows(Dataset):
    def __init__(self, count, long_one=None, spread=1):
        self.count, self.long_one, self.spread = count, long_one, spread

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return row(LONG if index == self.long_one else 16 + index % self.spread)


class Stream(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return self.make()


class Repeated:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        while True:
            yield from self.batches


class KeptLoader(DataLoader):
    def __init__(self, rows, **options):
        super().__init__(rows, batch_sampler=Repeated(BatchSampler(range(len(rows)), 4, False)), **options)
        self.iterator, self.finished = super().__iter__(), 0

    def __len__(self):
        return len(self.dataset) // 4

    def __iter__(self):
        for _ in range(len(self)):
            yield next(self.iterator)
        self.finished += 1


class UnaidedLoader(DataLoader):
    def __iter__(self):
        for indices in self.batch_sampler:
            yield pad([self.dataset[index] for index in indices])


def kept_iterator():
    loader = KeptLoader(Rows(800_000))
    for _ in range(3):
        train(loader)
    print("epochs finished:", loader.finished)


def kept_iterator_long_row():
    train(KeptLoader(Rows(8000, long_one=6001), collate_fn=pad))


def unaided_long_row():
    train(UnaidedLoader(Rows(8000, long_one=6001), 4))


def stateful_long_row():
    from torchdata.stateful_dataloader import StatefulDataLoader

    train(StatefulDataLoader(Rows(8000, long_one=6001), 4, num_workers=1, collate_fn=pad))


def endless_sampler_with_a_length():
    class Sampler(Repeated):
        def __len__(self):
            return 12

    batches = iter(DataLoader(Rows(48), 4, sampler=Sampler(range(48))))
    for _ in range(40):
        train([next(batches)])


def long_row_made_by_collate():
    rows = Rows(8000, long_one=6001)
    train(DataLoader(range(8000), 4, collate_fn=lambda indices: pad([row(len(rows[i]) + 512) for i in indices])))


def one_large_batch_of_like_rows():
    batches = [[0, 1]] * 3000 + [[2] * 100_000] + [[0, 1]] * 3000
    train(DataLoader(Rows(3), batch_sampler=batches))


def long_row_in_the_second_workers_shard():
    def shard():
        worker = torch.utils.data.get_worker_info().id
        return (row(LONG if (worker, index) == (1, 7001) else 16) for index in range(8000))

    train(DataLoader(Stream(shard), 4, num_workers=2, collate_fn=pad))


def long_row_behind_a_thread():
    def prefetched():
        rows, ready = Rows(8000, long_one=6001), queue.Queue(8)
        threading.Thread(target=lambda: [ready.put(rows[index]) for index in range(8000)], daemon=True).start()
        for _ in range(8000):
            yield ready.get()

    train(DataLoader(Stream(prefetched), 4, collate_fn=pad))


def endless_stream():
    def like_rows():
        while True:
            yield row(16)

    train(batch for _, batch in zip(range(200_000), DataLoader(Stream(like_rows), 4)))


def in_stages(*lengths):
    rows = Rows(40_000, long_one=30_001, spread=64)
    batches = iter(DataLoader(Stream(lambda: map(rows.__getitem__, range(len(rows)))), 4, collate_fn=pad))
    for steps in lengths:
        for _ in range(steps):
            train([next(batches)])


def long_row_beyond_the_last_step():
    in_stages(300)


def long_row_in_a_second_stage():
    in_stages(300, 9000)


def stream_too_long_to_read():
    rows = Stream(lambda: (row(40_000 + index * 7919 % 9000).expand(500, -1) for index in range(10**9)))
    for batch in DataLoader(rows, None):
        train([batch[:1, :16]])


def long_row_in_a_list_of_indices():
    share = list(range(4096))[dist.get_rank() :: dist.get_world_size()]
    train(DataLoader(Rows(4096, long_one=1235), 4, sampler=share, collate_fn=pad))


def long_row_under_accelerate():
    from accelerate import Accelerator

    train(Accelerator().prepare(DataLoader(Rows(4096, long_one=1235 + 12), 4, collate_fn=pad)))


def long_row_in_an_absent_ranks_dataset():
    rows = Rows(1024, long_one=500 if dist.get_rank() == 2 else None, spread=400 + dist.get_rank())
    train(DataLoader(rows, 4, collate_fn=pad))


def ranks_that_end_apart():
    count = 1600 - 200 * dist.get_rank()
    train(DataLoader(Stream(lambda: itertools.repeat(row(16), count)), 4))
    dist.barrier()


globals()[sys.argv[1]]()
