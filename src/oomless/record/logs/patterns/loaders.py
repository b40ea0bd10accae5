"""How a DataLoader fails: shared memory, open files, and workers that die or hang."""

from .base import ErrorPattern

LOADER = [
    ErrorPattern(
        "shm",
        "shared_memory",
        "proof",
        r"unexpected bus error encountered in worker|is killed by signal: bus error|unable to write to file <?/torch_"
        r"|unable to allocate shared memory|error while creating shared memory segment|failed to extend /dev/shm"
        r"|posix_fallocate failed|shared memory object .{0,80}? mode: no space",
    ),
    ErrorPattern("shm", "shared_memory", "proof", r"errno 28\]", under=r"semlock|synchronize\.py|/dev/shm"),
    ErrorPattern(
        "shm",
        "shared_memory",
        "likely",
        r"exitcode\W? -7|return code = -7|signal 7 \(sigbus\)|with signal sigbus|bus error \(core dumped",
        "A bus error usually means a full /dev/shm, but also comes from a mapped file that shrank.",
    ),
    ErrorPattern(
        "descriptors", "file_descriptors", "proof", r"received 0 items of ancdata|too many open files|errno 24\]"
    ),
    ErrorPattern(
        "descriptors",
        "file_descriptors",
        "likely",
        r"unable to open shared memory object",
        "Despite its wording, this error usually comes from the limit on open files.",
    ),
    ErrorPattern("forked_cuda", "worker_crash", "proof", r"cannot re-initialize cuda in forked subprocess"),
    ErrorPattern(
        "worker_exit",
        "worker_crash",
        "echo",
        r"worker \(pid(\(s\))? [\d,]+\) (exited unexpectedly|is killed by signal: terminated)",
        "This message gives no reason. Rerun with num_workers=0 to see the error itself.",
    ),
    ErrorPattern(
        "worker_exit",
        "worker_crash",
        "echo",
        r"pin memory thread exited unexpectedly",
        "The thread's own error, if it printed one, is further up. Rerun with pin_memory=False, which needs no such "
        "thread and shows any error from the workers.",
        event="lost the DataLoader's thread that pins batches",
    ),
    ErrorPattern(
        "worker_signal",
        "worker_crash",
        "proof",
        r"worker \(pid \d+\) is killed by signal|(segmentation fault|floating-point exception) encountered in worker",
        "Native code crashed in the worker, often in an image or video decoder. Rerun with num_workers=0 and "
        "PYTHONFAULTHANDLER=1 to see where.",
    ),
    ErrorPattern(
        "loader_timeout",
        "worker_crash",
        "proof",
        r"dataloader timed out after \d",
        "The log does not say whether the worker was stuck or only slower than the loader's `timeout`.",
    ),
    ErrorPattern(
        "interrupted_loader",
        "hang",
        "possible",
        r"keyboardinterrupt",
        "It was interrupted while it waited for a batch. One traceback cannot tell a stuck worker from a slow one.",
        under=r"dataloader\.py _(try_)?get_(data|batch)",
    ),
]
