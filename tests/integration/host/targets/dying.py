"""Ends in one of several ways that look alike."""

import os
import signal
import sys

import torch
from torch.utils.data import DataLoader, Dataset


class Fatal(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 5:
            os.kill(os.getpid(), getattr(signal, sys.argv[1]))
        return index


if "unnoticed" in sys.argv:  # as when the wait for a batch ends before the handler runs
    torch.utils.data._utils.signal_handling._SIGCHLD_handler_set = True
if sys.argv[1] == "huge":
    table = torch.empty(1 << 50)
else:
    print(sum(DataLoader(Fatal(), num_workers=int(sys.argv[2]))))
