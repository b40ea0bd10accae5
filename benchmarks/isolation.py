"""What isolation costs: each workload's time in a sandbox, as a ratio to the same work without one."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from oomless.rehearse.sandbox import Sandbox

ROUNDS = 3
FILES = 10_000
# name: (untimed preparation, timed work)
WORKLOADS = {
    "import torch": ("", "import torch"),
    "read 10,000 files of 100 KB": ("", "for name in os.listdir('data'): open('data/' + name, 'rb').read()"),
    "500 batches from 2 workers": (
        "import torch; loader = torch.utils.data.DataLoader(torch.ones(4000, 3, 64, 64), 8, num_workers=2)",
        "for batch in loader: pass",
    ),
    "write 1,000 small files": (
        "import tempfile; folder = tempfile.TemporaryDirectory(dir='.')",
        "for n in range(1000): open(f'{folder.name}/{n}', 'w').write('x')",
    ),
    "add a file beside 10,000": ("", "open('data/cache', 'w').close(); os.remove('data/cache')"),
}


def measure(mechanism, preparation, work, top):
    """Seconds to set up, and seconds of work."""
    script = f"import os, time\n{preparation}\nstart = time.perf_counter()\n{work}\nprint(time.perf_counter() - start)"
    os.environ["OOMLESS_ISOLATION"] = mechanism
    start = time.perf_counter()
    with Sandbox(Path(tempfile.mkdtemp(dir=top)), writable=[], enabled=mechanism != "none") as sandbox:
        command, env = sandbox.wrap([sys.executable, "-c", script], os.environ)
        return time.perf_counter() - start, float(subprocess.check_output(command, env=env))


def main():
    with tempfile.TemporaryDirectory() as top:
        os.chdir(top)
        os.mkdir("data")
        for number in range(FILES):
            Path("data", str(number)).write_bytes(bytes(100_000))
        setups = {"none": [], "namespace": [], "redirect": []}
        for name, workload in WORKLOADS.items():
            best = dict.fromkeys(setups, float("inf"))
            for mechanism in [*setups] * ROUNDS:
                setup, seconds = measure(mechanism, *workload, top)
                setups[mechanism].append(setup)
                best[mechanism] = min(best[mechanism], seconds)
            print(f"{name:30}", *(f"{key} {value:.3f} s ({value / best['none']:.2f}x)" for key, value in best.items()))
        print(f"{'set-up, median':30}", *(f"{key} {sorted(t)[len(t) // 2]:.3f} s" for key, t in setups.items()))


if __name__ == "__main__":
    main()
