"""One rank of the dataset benchmark. It reports as JSON, waits for its input to close, and then times reads."""

import argparse
import array
import json
import os
import pickle
import random
import statistics
import sys
import time
import warnings

import torch
from torch.utils.data import DataLoader, Dataset

import oomless

WORKERS, BATCH = 4, 2000


def make_records(count):
    """Like a detection index: a file name, sizes, and one to three boxes."""
    rng = random.Random(0)

    def box():
        return {"bbox": [rng.random() for _ in range(4)], "category_id": rng.randrange(80), "iscrowd": 0}

    for index in range(count):
        boxes = [box() for _ in range(rng.randint(1, 3))]
        yield {"file_name": f"train/{index:012d}.jpg", "image_id": index, "height": 480, "annotations": boxes}


class PickledBytes:
    """detectron2's method: all pickles in one tensor, and their ends in another."""

    def __init__(self, records):
        data, ends = bytearray(), array.array("q")
        for record in records:
            data += pickle.dumps(record, pickle.HIGHEST_PROTOCOL)
            ends.append(len(data))
        self.ends, self.data = torch.frombuffer(ends, dtype=torch.int64), torch.frombuffer(data, dtype=torch.uint8)

    def __len__(self):
        return len(self.ends)

    def __getitem__(self, index):
        start = self.ends[index - 1].item() if index else 0
        return pickle.loads(memoryview(self.data[start : self.ends[index].item()].numpy()))


# "plan" is the plain list of an unedited script, which is started under `oomless run --plan`.
METHODS = {"empty": lambda _: None, "list": list, "pickled": PickledBytes, "shared": oomless.SharedList, "plan": list}


class Annotations(Dataset):
    def __init__(self, method, count):
        self.records, self.count = METHODS[method](make_records(count)), count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if self.records is None:
            return 0.0
        record = self.records[index]
        return len(record["file_name"]) + sum(sum(box["bbox"]) + box["category_id"] for box in record["annotations"])


class Shuffled:
    """A permutation that takes no time or memory to make, so that the first batch waits for the workers alone."""

    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return (index * 1_000_000_007 % self.count for index in range(self.count))


def memory(pid):
    with open(f"/proc/{pid}/smaps_rollup") as file:
        sizes = {line.split(":")[0]: int(line.split()[1]) << 10 for line in file if line.endswith("kB\n")}
    # Clean private pages are libraries' code, which come and go with other programs.
    return {"private": sizes["Private_Dirty"], "data": sizes["Pss_Anon"] + sizes["Pss_Shmem"]}


def workers(dataset, start_method, whole_epoch):
    loader = DataLoader(
        dataset,
        BATCH,
        sampler=Shuffled(len(dataset)),
        num_workers=WORKERS,
        multiprocessing_context=start_method,
        persistent_workers=True,
    )
    start, cpu = time.perf_counter(), time.process_time()
    batches = iter(loader)
    checksum = next(batches).sum().item()
    seconds = time.perf_counter() - start
    checksum += sum(next(batches).sum().item() for _ in range(WORKERS - 1))  # by now, each worker has started
    cpu = time.process_time() - cpu + sum(cpu_seconds(worker.pid) for worker in batches._workers)
    if whole_epoch:
        checksum += sum(batch.sum().item() for batch in batches)
    private = statistics.mean(memory(worker.pid)["private"] for worker in batches._workers)
    batches._shutdown_workers()
    return {"seconds": seconds, "cpu_seconds": cpu, "worker_private_bytes": private, "checksum": checksum}


def cpu_seconds(pid):
    with open(f"/proc/{pid}/stat") as file:
        fields = file.read().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def read_seconds(records, peer):
    """CPU time of a random read, in turns with pickled bytes so that both meet the same machine."""
    rng, times = random.Random(1), ([], [])
    for _ in range(15):
        for container, taken in zip((records, peer), times, strict=True):
            indices = [rng.randrange(len(container)) for _ in range(5000)]
            start = time.process_time()
            for index in indices:
                container[index]
            taken.append((time.process_time() - start) / len(indices))
    return [statistics.median(taken) for taken in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=METHODS)
    parser.add_argument("records", type=int)
    parser.add_argument("start_methods", nargs="*")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "This DataLoader will create")
    dataset = Annotations(options.method, options.records)
    start = time.perf_counter()
    next(iter(DataLoader(dataset)))  # a plan shares the list here
    result = {"pid": os.getpid(), "first_use_seconds": time.perf_counter() - start}
    for method in options.start_methods:
        if method == "spawn" and dataset.records is not None:
            result["empty_spawn"] = workers(Annotations("empty", options.records), method, whole_epoch=False)
        result[method] = workers(dataset, method, whole_epoch=True)
    print(json.dumps(result), flush=True)
    sys.stdin.read()
    if options.start_methods and dataset.records is not None:
        own, peer = read_seconds(dataset.records, PickledBytes(make_records(min(options.records, 200_000))))
        print(json.dumps({"read_seconds": own, "peer_read_seconds": peer}))


if __name__ == "__main__":
    main()
