"""Builds records without running anything."""

from oomless.probe.events.base import Frame
from oomless.probe.events.gpu import CardOpened, GpuMemory, OutOfMemory
from oomless.probe.events.job import CardInfo, JobEnded, JobStarted
from oomless.probe.events.process import TorchImported
from oomless.probe.events.training import Progress
from oomless.record.model import Record

GIB = 1 << 30
CAPACITY = 16 * GIB
SITE = Frame("/project/train.py", 41, "main", "loss = model(batch)", True)


def rehearsal(*events, peak=4 * GIB, status=0, resumes=False, **options):
    """A job that trains on one GPU of 16 GiB, meets the events, and ends."""
    start = [
        JobStarted(["python", "train.py"], "/project", True, [CardInfo("GPU", CAPACITY)], "16GiB", resumes=resumes),
        TorchImported(1, "3.11", "2.9.0", "12.8"),
        CardOpened(0, "GPU", CAPACITY),
        Progress("train", 3, 3, 3),
        GpuMemory(0, "train", 3, peak, peak, GIB),
    ]
    timed = [*start, *events, *([] if status is None else [JobEnded(status)])]
    for seconds, event in enumerate(timed):
        event.time = 100.0 + seconds
    return Record(timed, **options)


def out_of_memory(requested=GIB, allocated=15 * GIB, reserved=None, free=0, phase="train", allowed=None):
    """The error, with PyTorch's message for it."""
    reserved = CAPACITY - free - GIB // 2 if reserved is None else reserved
    sizes = [requested, CAPACITY, allocated, free, allowed or 0, reserved]
    asked, capacity, held, left, cap, cached = (f"{size / GIB:.2f} GiB" for size in sizes)
    message = (
        f"CUDA out of memory. Tried to allocate {asked} (GPU 0; {capacity} total capacity; {held} already allocated; "
        f"{left} free; {f'{cap} allowed; ' if allowed else ''}{cached} reserved in total by PyTorch)"
    )
    return OutOfMemory(1, 0, requested, allocated, reserved, free, CAPACITY, message, [SITE], phase, 3)
