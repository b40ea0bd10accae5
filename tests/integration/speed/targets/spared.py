"""Jobs in which a rehearsal spares work. Each prints what it did, or hides a failure behind what is spared."""

import os
import sys
import time
import types

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(256, 256) for _ in range(6)))
        self.is_wide, self.calls = False, 0

    def forward(self, rows):
        if self.is_wide:
            self.calls += 1
            if self.calls == 70_000:
                torch.empty(1 << 40, device="cuda")  # late in a module
        return self.layers(rows)


model = Block().cuda()
optimizer = torch.optim.Adam(model.parameters())


def backward(rows=64):
    model(torch.ones(rows, 256, device="cuda")).sum().backward()


def update():
    optimizer.step()
    optimizer.zero_grad()


def module_that_begins_to_count():
    for step in range(200_000):
        if step == 50_000:
            model.is_wide = True
        backward()
        update()


def micro_batches():
    for _ in range(10_000):
        for micro in range(8):
            backward()
            print("micro-batch", micro)
        update()


def leak_in_micro_batches():
    kept = {}
    for step in range(100_000):
        for micro in range(8):
            backward()
            kept[step, micro] = torch.empty(1 << 14, device="cuda")
        update()


def late_micro_batch():
    seen = 0
    for _ in range(10_000):
        for _ in range(8):
            backward()
            seen += 1
            if seen == 50_003:
                torch.empty(1 << 40, device="cuda")  # late in a step
        update()


def read_in_a_module():
    """The module first reads its argument once it has been running without the values layer."""

    class Trimming(nn.Module):
        def forward(self, rows, lengths):
            return model(rows[: int((lengths + 1).max())] if len(rows) > 64 else rows)

    trimming = Trimming()
    for step in range(8):
        count = 64 if step < 6 else 128
        output = trimming(torch.ones(count, 256, device="cuda"), torch.full((4,), 99, device="cuda"))
        output.sum().backward()
    print("rows", len(output))


class Slow(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        if torch.utils.data.get_worker_info() and os.getppid() == MAIN:
            os.write(1, b"loaded\n")
            end = time.process_time() + 0.03
            while time.process_time() < end:
                pass
        return torch.zeros(1 << 18)


def slow_loader():
    loader = DataLoader(Slow(), 8, num_workers=6, prefetch_factor=8, persistent_workers=True)
    for _ in range(5):
        for rows in loader:
            model(rows.cuda().view(-1, 256)).sum().backward()
            update()


def checkpoint():
    large = nn.Linear(4096, 4096).cuda()
    backward()
    torch.save({"large": large.state_dict(), "count": torch.tensor([7, 8], device="cuda")}, "last.pt")
    status, loaded = os.stat("last.pt"), torch.load("last.pt")
    large.load_state_dict(loaded["large"])
    print("saved", status.st_size >> 20, status.st_blocks * 512 >> 20, loaded["count"].tolist())


class OwnEpochs(DataLoader):
    """It keeps one endless iterator, and ends each epoch by itself."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        object.__setattr__(self, "batch_sampler", Repeated(self.batch_sampler))
        self.batches = super().__iter__()

    def __len__(self):
        return len(self.batch_sampler.sampler)

    def __iter__(self):
        for _ in range(len(self)):
            yield next(self.batches)


class Repeated:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


def late_validation():
    training, validation = (OwnEpochs(torch.ones(count, 256), 4) for count in (400, 16))
    for epoch in range(3):
        for rows in training:
            model(rows.cuda()).sum().backward()
            update()
        with torch.no_grad():
            for rows in validation:
                model(model(rows.cuda()))
                torch.empty((epoch == 2) << 40, device="cuda")


def late_use_of_a_mask():
    for step in range(100_000):
        scores = model(torch.ones(65_536, 256, device="cuda"))
        chosen = scores[scores[:, 0] > 0.9]
        chosen.sum().backward()
        update()
        if step == 70_000:
            print((chosen @ chosen.T).shape)


def worst_batch_after_a_late_rise():
    loader = DataLoader([torch.ones(4000 if row == 777 else 8, 256) for row in range(1000)], batch_size=None)
    for epoch in range(6):
        for number, rows in enumerate(loader):
            width = 1 << 20 if epoch == 5 and number > 300 else 1
            torch.empty(len(rows) ** 2 // 8, width // 100, device="cuda")  # worst_batch_after_a_late_rise
            backward()
            update()
        time.sleep(epoch < 2)


def growing_slice_of_a_result():
    for step in range(100_000):
        scores = torch.ones(100_000, device="cuda").cpu().numpy()
        part = torch.from_numpy(scores[: step % 70_000 + 1]).cuda()
        part[:, None] * part  # growing_slice_of_a_result
        backward()
        update()


def periods_that_meet():
    """Only where both periods meet is much kept, and only the next such step holds that twice."""
    kept = {}
    for step in range(1, 100_000):
        rows, columns, name = 1, 1, "usual"
        if step % 100 == 0:
            rows, name = 45_000, name + " tall"
        if step % 70 == 0:
            columns, name = 45_000, name + " wide"
        kept[name] = torch.empty(rows, columns, device="cuda")  # periods_that_meet
        backward()
        update()


def little_in_each_epoch():
    loader, kept = DataLoader(torch.ones(40, 256), 4), set()
    for _ in range(30_000):
        for rows in loader:
            model(rows.cuda()).sum().backward()
            update()
        kept.add(os.urandom(1 << 20))


def many_boxes():
    from torchvision.ops import nms

    backward()
    with torch.no_grad():
        found = model(torch.ones(100_000, 256, device="cuda"))
    print("kept", len(nms(found[:, :4], found[:, 4], 0.5)))


def acting():
    """The actions are given to an environment, whose other attributes are sizes."""
    world = types.SimpleNamespace(width=256, step=lambda actions: None)
    for _ in range(5):
        world.step(model(torch.ones(8, world.width, device="cuda")).argmax(1).cpu().numpy())
        backward()
        update()


class Photographs(Dataset):
    def __len__(self):
        return 400

    def __getitem__(self, index):
        from PIL import Image

        picture = Image.open("panorama.jpg" if index == 257 else "usual.jpg").convert("L")
        tiles = 100 if picture.getpixel((0, 0)) > 200 else 1
        return torch.zeros(picture.resize((256 * tiles * picture.width // picture.height, 256)).size)


def one_panorama():
    for rows in DataLoader(Photographs(), batch_size=None):
        model(rows.cuda().repeat(len(rows), 1)).sum().backward()  # a panorama
        update()


MAIN = os.getpid()
globals()[sys.argv[1]]()
