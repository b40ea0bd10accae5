"""Stalls, and work that only looks like one. It needs no torch, and neither do the stacks."""

import concurrent.futures
import ctypes
import itertools
import os
import re
import signal
import socket
import sys
import threading
import time


def track():
    """As ClearML's and Comet's monitors do on a machine with many processes, and with a line for the log."""
    while True:
        for _ in range(1500):
            with open("/proc/self/stat") as file:
                file.read()
        print("still alive", flush=True)
        time.sleep(0.4)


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
elif mode == "upload":
    with socket.create_connection(("127.0.0.1", int(sys.argv[2]))) as connection:
        connection.sendall(bytes(64 << 20))
elif mode == "native-sleep":
    signal.signal(signal.SIGURG, lambda *_: sys.exit("the scheduler's warning has come"))
    print("left:", ctypes.CDLL(None).sleep(4))
elif mode == "tracked":
    threading.Thread(target=track, daemon=True).start()
    threading.Event().wait()  # waits behind a tracker
elif mode == "delegated":
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        list(pool.map(lambda number: (time.sleep(0.3), print(number, flush=True)), range(20)))
