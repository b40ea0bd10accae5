"""`python benchmarks/explain [DATA]`. DATA is a folder that holds logs/cases.jsonl and snapshots/.

Without it, only speed is measured. That needs Linux, torch, and 1 GB of room for a temporary file.
"""

import sys
import tempfile
from pathlib import Path

from accuracy import measure_logs, measure_snapshots
from speed import measure_speed


def rows():
    # Speed comes first, because a child's peak of memory counts from its parent's size.
    with tempfile.TemporaryDirectory() as folder:
        yield from measure_speed(Path(folder))
    for data in map(Path, sys.argv[1:2]):
        yield from measure_logs(data / "logs" / "cases.jsonl")
        yield from measure_snapshots(data / "snapshots")


misses = 0
for name, figure, target, met in rows():
    print(f"{name:<45} {figure:<26} target: {target:<14} {'met' if met else 'MISSED'}", flush=True)
    misses += not met
sys.exit(1 if misses else 0)
