"""Stalls, and work that only looks like one. It needs no torch, and neither do the stacks."""

import itertools
import os
import re
import sys
import time

mode = sys.argv[1]
print("started", flush=True)
if mode == "regex":
    for length in range(64, 66):
        re.match(r"(a+)+$", "a" * length + "b")
elif mode == "spin":
    turns = 0
    while True:  # spins
        turns += 1
elif mode == "pause":
    while not os.path.exists("go"):
        time.sleep(0.2)  # pauses
elif mode == "compute":
    end = time.monotonic() + 5
    for _number in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
        sum(range(1 << 20))
