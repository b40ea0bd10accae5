"""Takes stacks of a native spinner beside a busy Python thread, which must survive: python benchmarks/stack_dumps.py"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from oomless.launch.channel import Channel
from oomless.launch.heartbeat_reader import HeartbeatReader
from oomless.probe.settings import Settings

SPINNER = Path(__file__).parents[1] / "tests/integration/hangs/targets/spinner.py"


def survives(dumps, may_spy):
    with tempfile.TemporaryDirectory() as folder:
        environment = Channel(Path(folder), Settings()).environment(os.environ)
        with subprocess.Popen([sys.executable, SPINNER], env=environment, stdout=subprocess.PIPE) as job:
            job.stdout.readline()
            reader, process = HeartbeatReader(may_spy), psutil.Process(job.pid)
            read = sum(any(state.threads for state in reader.states([process])) for _ in range(dumps))
            status = job.poll()
            job.kill()
    outcome = "it lives" if status is None else f"it DIED with {status}"
    print(f"{'With' if may_spy else 'Without'} ptrace: {read:,} of {dumps:,} dumps gave stacks, and {outcome}")
    return status is None


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dumps", type=int, default=1000)
count = parser.parse_args().dumps
sys.exit(sum(not survives(count, may_spy) for may_spy in (True, False)))
