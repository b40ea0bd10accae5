"""Messages that only look like a lack of memory, remarks on one, and errors that no other pattern knows."""

from .base import ErrorPattern

LOOK_ALIKES = [
    ErrorPattern(
        "device_fault",
        "not_memory",
        "proof",
        r"device-side assert triggered|\] assertion .{0,300}? failed|illegal memory access|misaligned address",
        "A kernel met a bad index or address, and every CUDA error after that is its echo. Rerun with "
        "CUDA_LAUNCH_BLOCKING=1, or on the CPU, to find the line.",
    ),
    ErrorPattern(
        "on_chip",
        "not_memory",
        "proof",
        r"out of resource: .{0,200}? required: \d+,? hardware limit|out of resource: shared memory",
        "That is a small memory in each multiprocessor, not the GPU's main memory and not /dev/shm, so a smaller batch "
        "will not help. The kernel needs smaller blocks or a lower num_stages.",
        event="failed because a Triton kernel needs more on-chip memory than this GPU has",
    ),
    ErrorPattern(
        "stopped",
        "not_memory",
        "proof",
        r"received (\d+|signals.\w+) death signal|due to (time limit|preemption)",
        "It was stopped from outside. SIGHUP means that its terminal closed: use tmux or a scheduler.",
        outside=True,
    ),
    ErrorPattern(
        "exit",
        "not_memory",
        "echo",
        r"failed \(exitcode: -?\d|segmentation fault \(core dumped|fatal python error|exits with return code"
        r"|killing subprocess \d|windows fatal exception",
        "This says only that a process ended. Its reason, if it gave one, is in that process's own output.",
        outside=True,
        event="lost a process, and this log does not say why",
    ),
    ErrorPattern(
        "warning",
        "not_memory",
        "warning",
        r"not part of single contiguous chunk of memory",
        "This warning is about the layout of an RNN's weights. flatten_parameters() silences it.",
    ),
    ErrorPattern(
        "warning",
        "not_memory",
        "warning",
        r"allocator cache flushes|memory (mapping|allocation) failed with oom",
        "Memory was tight, so PyTorch freed its cache and tried again. Jobs often survive this warning.",
        event="was short of GPU memory, but this log shows only a warning",
    ),
    ErrorPattern(
        "warning",
        "not_memory",
        "warning",
        r"leaked semaphore",
        "Leaked semaphores are left by a process that was killed, and do not say why it was.",
    ),
]

# What a script says after it has caught an OOM.
REMARKS = [
    ErrorPattern("skipped", "not_memory", "remark", r"skip(ping|ped) (the|this|current)? (batch|iteration|sample)"),
    ErrorPattern(
        "searched",
        "not_memory",
        "remark",
        r"failed, trying batch size|finished batch size finder|autobatch: using batch"
        r"|(retrying|trying again) with (a)? (smaller)? batch|(reducing|halving|decreasing) (the)? batch.?size to \d"
        r"|reducing to batch=\d",
    ),
]

# For an exception that no pattern knows.
ERROR = ErrorPattern("error", "not_memory", "proof", "")
ECHO = ErrorPattern(
    "error",
    "not_memory",
    "echo",
    r"childfailederror|processraisedexception|processexitedexception|calledprocesserror|signalexception|eoferror"
    r"|brokenpipeerror|connection(reset|refused)error|connection (closed|reset) by|queue\.empty|keyboardinterrupt"
    r"|dist(backend|network|store)error|nccl (error|communicator was aborted)|can only (test|join) a child process"
    r"|engine core initialization failed|enginedeaderror|engine process failed to start|brokenprocesspool",
    "This error is what one process says when another has ended, or when it is stopped. The reason is not in this log.",
    event="was stopped or lost a process, and this log does not say why",
)
