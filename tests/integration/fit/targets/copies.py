"""Spawned workers each get a copy of a large list. Prints a checksum, and the most private memory of a worker."""

import zlib

from torch.utils.data import DataLoader, Dataset


class Annotations(Dataset):
    def __init__(self):
        self.records = [{"id": i, "name": f"{i:012d}.jpg", "box": [i / 7, i / 9]} for i in range(150_000)]

    def __len__(self):
        return 64

    def __getitem__(self, index):
        with open("/proc/self/status") as status:
            private = next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))
        return self.records[index * 2000]["name"], private


if __name__ == "__main__":
    batches = list(DataLoader(Annotations(), 8, num_workers=1, multiprocessing_context="spawn"))
    checksum = zlib.crc32("".join(name for names, _ in batches for name in names).encode())
    print(checksum, max(int(sizes.max()) for _, sizes in batches) >> 10)
