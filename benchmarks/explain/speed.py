"""The time and memory of the real command, against `import torch` and `grep -c` in the same run."""

import os
import random
import subprocess
import sys
import time

GB = 10**9
FAILURE = """
Traceback (most recent call last):
  File "train.py", line 88, in <module>
    main()
  File "train.py", line 41, in validate
    pred = model(images)
RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 16.00 GiB total capacity; 14.00 GiB already \
allocated; 1.00 GiB free; 14.50 GiB reserved in total by PyTorch)
"""
FILLERS = {
    "logger lines": "2025-03-01 10:22:31 - INFO - Epoch [3][{n}/9000] lr: 1.0e-03, memory: 5678, loss: {loss:.4f}\n",
    "one line of progress bars": "\rEpoch 3:  41%|████▏     | {n}/9000 [02:11<03:08,  5.20it/s, loss={loss:.4f}]",
    "an error on every line": "step {n} loss {loss:.4f} RuntimeError: upload timed out [Errno 110], retrying\n",
}


def measure_speed(folder):
    log = folder / "job.log"
    explain = [sys.executable, "-m", "oomless", "explain", str(log), "--out", str(folder / "report")]
    log.write_text(FAILURE)
    ours, peer, _ = _race(explain, [sys.executable, "-c", "import torch"], rounds=7)
    yield (
        "a short log / import torch",
        f"{ours:.2f} s / {peer:.2f} s = {ours / peer:.2f}",
        "under 0.25",
        ours < peer / 4,
    )
    for name, filler in FILLERS.items():
        _write_gigabyte(log, filler)
        ours, peer, peak = _race(explain, ["grep", "-c", "out of memory", str(log)], rounds=3)
        ratio = ours / peer
        yield f"1 GB, {name} / grep -c", f"{ours:.2f} s / {peer:.2f} s = {ratio:.1f}", "at most 10", ratio <= 10
        yield f"1 GB, {name}: memory", f"{peak / 1e6:.0f} MB", "under 200 MB", peak < 200e6
        found = '"cause": "validation"' in (folder / "report" / "report.json").read_text()
        yield f"1 GB, {name}: cause", "found" if found else "missed", "found", found


def _write_gigabyte(path, filler):
    """The failure is in the middle, so that all of the log has to be searched."""
    rng = random.Random(0)
    block = "".join(filler.format(n=n, loss=rng.random()) for n in range(9000)).encode()
    with path.open("wb") as file:
        for half in range(2):
            file.write(FAILURE.encode() * half)
            file.writelines(block for _ in range(GB // 2 // len(block) + 1))


def _race(ours, peer, rounds):
    """The best wall time of each, in turns, and our peak of resident bytes."""
    runs = [(_run(ours), _run(peer)) for _ in range(rounds)]
    return min(own[0] for own, _ in runs), min(other[0] for _, other in runs), max(own[1] for own, _ in runs)


def _run(command):
    start = time.perf_counter()
    # Into a pipe: GNU grep stops at the first match when its output is /dev/null.
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024
