"""`python benchmarks/explain [DATA] [--no-speed]`. DATA holds logs/cases.jsonl, logs/advice.jsonl and snapshots/.

Without it, only speed is measured. That needs Linux, torch, and 1 GB of room for a temporary file.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from accuracy import measure_logs, measure_snapshots
from advice import measure_advice
from speed import measure_speed


def rows(data, no_speed):
    if not no_speed:  # speed comes first, because a child's peak of memory counts from its parent's size
        with tempfile.TemporaryDirectory() as folder:
            yield from measure_speed(Path(folder))
    if data:
        yield from measure_logs(data / "logs" / "cases.jsonl")
        yield from measure_advice(data / "logs" / "advice.jsonl")
        yield from measure_snapshots(data / "snapshots")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", type=Path)
parser.add_argument("--no-speed", action="store_true")
misses = 0
for name, figure, target, met in rows(**vars(parser.parse_args())):
    print(f"{name:<45} {figure:<26} target: {target:<14} {'met' if met else 'MISSED'}", flush=True)
    misses += not met
sys.exit(1 if misses else 0)
