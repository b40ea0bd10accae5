"""Spawns workers that are slow to import, for a small dataset and then for one with a large list."""

import time

from torch.utils.data import DataLoader, Dataset

if __name__ == "__mp_main__":
    time.sleep(1.5)


class Names(Dataset):
    def __init__(self, count):
        self.names = [f"{number:0100d}" for number in range(count)]

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return len(self.names[index])


if __name__ == "__main__":
    small = DataLoader(Names(4), num_workers=2, multiprocessing_context="spawn")
    large = DataLoader(Names(150_000), num_workers=2, multiprocessing_context="spawn")
    waiting = iter(small)
    print(sum(large), sum(waiting))
