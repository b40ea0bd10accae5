"""A loader whose workers get stuck, or are merely slow, in the way that the first argument names."""

import ctypes
import sys
import threading
import time

import torch
from torch.utils.data import DataLoader, Dataset, Subset

MODE = sys.argv[1]


def checksum(index):
    total = 0
    for number in range(1000):
        total += number
        total ^= index
        total += index
    return total


class Files(Dataset):
    def __init__(self):
        self.index = bytes(1 << 20)  # more than a pipe holds, so the parent waits while a spawned worker starts

    def __len__(self):
        return 24

    def __getitem__(self, index):
        if MODE == "slow":
            time.sleep(0.35)
        elif index == 13 and MODE in ("stuck", "timeout"):
            threading.Event().wait()  # stuck on a lock
        elif MODE.startswith("retry"):
            while True:  # until a sample will do
                if MODE == "retry-reading":
                    with open(sys.executable, "rb") as file:
                        print("unreadable, trying again", len(file.read(1 << 20)), flush=True)
                    time.sleep(0.02)
                if checksum(index) != checksum(13):
                    break
        elif index == 13 and MODE == "gil":
            lock, mutex = ctypes.PyDLL(None).pthread_mutex_lock, ctypes.create_string_buffer(64)
            lock(mutex)  # a signal would end a sleep, but not this wait
            lock(mutex)  # stuck holding the GIL
        return torch.ones(3)


if __name__ == "__mp_main__" and MODE == "slow-start":
    time.sleep(600)  # a slow import

if __name__ == "__main__":
    loader = DataLoader(
        Subset(Files(), range(24)),
        batch_size=12 if MODE == "slow" else 4,
        num_workers=1 if MODE == "slow-start" else 2,
        multiprocessing_context="spawn" if MODE == "slow-start" else "fork",
        timeout=4 if MODE == "timeout" else 0,
    )
    weight = torch.zeros(3, requires_grad=True)
    for batch in loader:
        (batch * weight).sum().backward()
