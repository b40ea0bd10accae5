"""Compares ways of holding a dataset's annotations: memory in workers, time to start, reads, and a second rank.

    python benchmarks/dataset [--records 2000000]

It exits with 1 if a target is missed. The full size needs about 10 GiB of RAM, nearly all of it for the plain list.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from job import memory

JOB = Path(__file__).with_name("job.py")
MIB = 1 << 20
NAMES = {
    "empty": "Empty dataset",
    "list": "Plain list",
    "pickled": "Pickled bytes in a tensor",
    "shared": "`oomless.SharedList`",
    "plan": "Plain list under a plan",
}
LARGEST_SPAWNED_LIST = 200_000  # each worker unpickles it in turn, which takes minutes at the full size


@contextlib.contextmanager
def rank(method, records, start_methods=()):
    command = [sys.executable, JOB, method, str(records), *start_methods]
    with tempfile.TemporaryDirectory() as folder:
        if method == "plan":
            plan = Path(folder) / "plan.toml"
            plan.write_text("share_datasets = true\n")
            command = [sys.executable, "-m", "oomless", "run", "--plan", plan, "--out", f"{folder}/out", "--", *command]
        quiet = subprocess.DEVNULL if method == "plan" else None
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=quiet) as process:
            result = json.loads(process.stdout.readline())
            yield result
            result.update(json.loads(process.communicate()[0] or "{}"))


def measure(method, records):
    print(f"Measuring: {NAMES[method]}", file=sys.stderr)
    spawns = method != "list" or records <= LARGEST_SPAWNED_LIST
    with rank(method, records, ["fork", "spawn"] if spawns else ["fork"]) as result:
        result["one_rank"] = memory(result["pid"])["data"]
        with rank(method, records) as second:
            result["second_rank"] = memory(result["pid"])["data"] + memory(second["pid"])["data"] - result["one_rank"]
    return result


def figures(result, empty):
    """Memory and start-up are relative to the empty dataset, and reads to pickled bytes."""
    found = {key: (result[key] - empty[key]) / MIB for key in ("one_rank", "second_rank")}
    for method in {"fork", "spawn"} & result.keys():
        found[method] = (result[method]["worker_private_bytes"] - empty[method]["worker_private_bytes"]) / MIB
    if "spawn" in result:
        found["start"] = result["spawn"]["seconds"] / result["empty_spawn"]["seconds"]
        found["start_cpu"] = result["spawn"]["cpu_seconds"] / result["empty_spawn"]["cpu_seconds"]
    found["read"] = result["read_seconds"] / result["peer_read_seconds"]
    return found


def print_table(rows):
    print("| | Worker, fork | Worker, spawn | First batch, spawn | Its CPU time | Read | First rank | Second rank |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    size, ratio = "{:,.1f} MiB", "{:.2f}×"
    columns = {"fork": size, "spawn": size, "start": ratio, "start_cpu": ratio, "read": ratio}
    columns |= {"one_rank": size, "second_rank": size}
    for method, row in rows.items():
        cells = [form.format(row[key]) if key in row else "not run" for key, form in columns.items()]
        print(f"| {NAMES[method]} | {' | '.join(cells)} |")


def misses(rows):
    for method in ("shared", "plan"):
        row = rows[method]
        targets = {
            "private memory at most 2% of the plain list's": max(row["fork"], row["spawn"])
            <= rows["list"]["fork"] / 50,
            "first batch at most 1.2 times the empty dataset's": row["start"] <= 1.2,
            "reads no slower than pickled bytes": row["read"] <= 1,
            "no lasting copy in a second rank": row["second_rank"] <= row["one_rank"] / 10,
        }
        yield from (f"{NAMES[method]} misses: {target}" for target, met in targets.items() if not met)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=2_000_000)
    records = parser.parse_args().records
    results = {method: measure(method, records) for method in NAMES}
    empty = results.pop("empty")
    assert len({result["fork"]["checksum"] for result in results.values()}) == 1, "the methods gave other batches"
    rows = {method: figures(result, empty) for method, result in results.items()}
    print_table(rows)
    print(f"\nThe empty dataset's first batch under spawn: {empty['spawn']['seconds']:.1f} s.")
    print(f"A read of pickled bytes: {results['pickled']['read_seconds'] * 1e6:.1f} µs.")
    print(f"Sharing the list under a plan, once: {results['plan']['first_use_seconds']:.1f} s.")
    missed = list(misses(rows))
    print("\n".join(missed) or "All targets are met.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
