"""How fast a rehearsal is. Usage: python benchmarks/speed"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOB = [sys.executable, str(Path(__file__).with_name("job.py"))]


def rehearse(*arguments):
    """The wall time of `oomless check`, and what the job printed."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "oomless", "check", "--gpu", "rtx3090", "--out", folder, "--"]
        start = time.perf_counter()
        done = subprocess.run([*command, *JOB, *map(str, arguments)], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"The rehearsal was not ok:\n{done.stdout}{done.stderr}")
        return time.perf_counter() - start, Path(folder, "output.log").read_text()


def printed_seconds(output):
    return float(output.rpartition("seconds")[2].split()[0])


def main():
    ours = printed_seconds(rehearse("steady")[1])
    peer = printed_seconds(subprocess.run([*JOB, "tracked"], capture_output=True, text=True, check=True).stdout)
    print(f"A steady step: {ours * 1000:.1f} ms; MemTracker {peer * 1000:.0f} ms; {peer / ours:.0f} times (target 30)")
    base, _ = rehearse("whole", 100_000, 10)
    print(f"100,000 samples, 10 epochs: {base:.1f} s")
    for label, samples, epochs in (("Ten times the samples", 1_000_000, 10), ("Ten times the epochs", 100_000, 100)):
        seconds, _ = rehearse("whole", samples, epochs)
        print(f"{label}: {seconds:.1f} s, {seconds / base:.2f} times (target 2 at most)")


if __name__ == "__main__":
    main()
