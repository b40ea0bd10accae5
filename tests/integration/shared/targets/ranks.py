"""A rank that shares its records with a child of each kind. It reports as JSON, then waits to be ended."""

import json
import multiprocessing
import os
import sys
import types

import oomless


def memfds():
    with open("/proc/self/maps") as maps:
        return sorted({line.split()[4] for line in maps if "memfd:oomless" in line})


def heap_mib():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) / 1024


def child(dataset, results):
    results.send([memfds(), sum(row["box"][0] for row in dataset.rows), dataset.names["7.jpg"]])


def main(count):
    before = heap_mib()
    dataset = types.SimpleNamespace(
        rows=[{"id": i, "box": [i, i / 2], "name": f"{i}.jpg"} for i in range(count)],
        names={f"{i}.jpg": i for i in range(2000)},
    )
    plain = heap_mib() - before
    oomless.share(dataset)
    report = {"memfds": memfds(), "plain_mib": plain, "left_mib": heap_mib() - before}
    for method in sys.argv[2:]:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context(method).Process(target=child, args=(dataset, sender))
        process.start()
        sender.close()
        report[method] = receiver.recv()
        process.join()
    print(json.dumps(report), flush=True)
    os.read(0, 1)
    print(dataset.rows[-1]["id"], flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
