"""Every way in which a log says that memory ran out or a job hung, and the messages that only look so.

A pattern is matched against squashed text: lower case, with no spaces, quotes or line breaks. So a message is found
however it was wrapped, and the spaces in a pattern are only for reading. Where two overlap, the earlier one here wins.
A new pattern must hold one of the clues in skim.py.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# What a message proves. An echo is what other processes say after the real failure.
Weight = Literal["proof", "likely", "possible", "echo", "warning", "remark"]


@dataclass(frozen=True)
class ErrorPattern:
    name: str
    kind: str
    weight: Weight
    regex: str
    meaning: str = ""
    under: str = ""  # a pattern that the traceback must hold
    outside: bool = False  # printed by a launcher, the system or a watchdog, so a traceback above it is not its own
    whole_line: bool = False  # matched against each line as it stands, for words too short to find in squashed text


_SIGKILL = "SIGKILL gives no reason. `dmesg -T | grep -i kill` on that machine says whether it was the OOM killer."
_SYMPTOM = "A timeout is a symptom. The ranks that report it are the ones that waited, so look at what the others did."

_GPU = [
    ErrorPattern(
        "pinned",
        "host_oom",
        "likely",
        r"(cuda|hip) error: out of memory|cuda runtime error \(2\)",
        "CUDA failed while pinning a batch, so it was page-locked host memory that ran out. Try pin_memory=False.",
        under=r"pin.?memory",
    ),
    ErrorPattern("exabyte", "gpu_oom", "proof", r"tried to allocate more than 1 eb"),
    ErrorPattern("block_limit", "gpu_oom", "proof", r"can not allocate memory block with size larger than"),
    ErrorPattern(
        "allocator",
        "gpu_oom",
        "proof",
        r"out of memory\W? tried to allocate|mps backend out of memory|would exceed allowed memory"
        r"|error: (cuda|hip|xpu|npu|musa|mlu|gcu|dpcpp|opencl) out of memory(?!\W? tried)"
        r"|outofmemoryerror: allocation on device(?!\d* would)|(?<!you)tried to allocate [\d.]+ [kmg]ib\W? gpu",
    ),
    ErrorPattern("allocator", "gpu_oom", "proof", r"^(CUDA|HIP|XPU) out of memory\W*$", whole_line=True),
    ErrorPattern("block_limit", "gpu_oom", "proof", r"error: invalid buffer size"),
    ErrorPattern(
        "caught",
        "gpu_oom",
        "proof",
        r"ran out of memory (on gpu|with exception|in validation|\W? (skip|retry))|attempting to recover from oom"
        r"|(out of memory|oom)[a-z,.:;!-]{0,24}? skip(ping|ped)? (the|this|current)? (batch|step|iter|sample)"
        r"|skip(ping|ped) (the|this)? (batch|step|iteration|sample)\d* \W? (due to|because of|after) (an?)? (cuda|gpu)?"
        r" (oom|out of memory)",
    ),
    ErrorPattern(
        "nccl",
        "gpu_oom",
        "proof",
        r"(cuda|hip) failure \d* out of memory|failed to cuda calloc",
        "NCCL allocates outside PyTorch's allocator, and cannot use the memory that PyTorch has cached.",
    ),
    ErrorPattern(
        "driver",
        "gpu_oom",
        "proof",
        r"thcudacheck fail .{0,200}? error=2 : out of memory|runtime error \(2\) : out of memory"
        r"|(cuda|hip|driver) error: out of memory|error \[cuda\]: out of memory|cuda_error_out_of_memory"
        r"|ur_result_error_out_of_(device_memory|resources)|out of memory allocating",
        "This error comes from the driver and gives no figures. If it came at the first CUDA call, the GPU was "
        "already full: look at nvidia-smi.",
    ),
    ErrorPattern(
        "library", "gpu_oom", "proof", r"cudnn_status_alloc_failed|cudnn_status_\w{0,30}device_allocation_failed"
    ),
    ErrorPattern(
        "library",
        "gpu_oom",
        "likely",
        r"cublas_status_alloc_failed",
        "cuBLAS could not allocate. That usually means a full GPU, but it also follows a bad index.",
    ),
    ErrorPattern(
        "library",
        "gpu_oom",
        "likely",
        r"unable to find a valid cudnn algorithm|was unable to find an engine",
        "cuDNN found no algorithm. That usually means no room for a workspace, but can be a mismatched cuDNN.",
    ),
    ErrorPattern(
        "library",
        "gpu_oom",
        "possible",
        r"cublas_status_not_initialized|cudnn_status_(not_initialized|internal_error|execution_failed)",
        "A full GPU can cause this error. So can a bad index, mismatched libraries or a faulty GPU: rerun with "
        "CUDA_LAUNCH_BLOCKING=1 and watch nvidia-smi.",
    ),
]

_HOST = [
    ErrorPattern(
        "host_allocator",
        "host_oom",
        "proof",
        r"defaultcpuallocator: (cant allocate|not enough) memory|torch: not enough memory"
        r"|unable to allocate [\d.]+ [kmgtpe]ib for an array|std::bad_alloc|caught memoryerror in",
    ),
    ErrorPattern("host_allocator", "host_oom", "proof", r"(^|[\s.])(_?Array)?MemoryError(:|$)", whole_line=True),
    ErrorPattern(
        "mmap",
        "host_oom",
        "likely",
        r"unable to mmap .{0,300}? cannot allocate memory",
        "A mapping failed. That is either RAM or too many mappings: compare with `sysctl vm.max_map_count`.",
    ),
    ErrorPattern(
        "fork", "host_oom", "proof", r"errno 12\] cannot allocate", under=r"popen_fork|os\.fork|dataloader\.py"
    ),
    ErrorPattern("host_allocator", "host_oom", "proof", r"errno 12\] cannot allocate"),
    ErrorPattern("commit_limit", "host_oom", "proof", r"winerror 1455|error code: <?1455|paging file is too small"),
    ErrorPattern(
        "kernel",
        "host_oom",
        "proof",
        r"(memory cgroup)? out of memory: kill(ed)? process|invoked oom-killer|oom-kill:constraint",
        outside=True,
    ),
    ErrorPattern(
        "job_limit",
        "host_oom",
        "proof",
        r"detected \d+ oom.kill event|task(s)? [\d,-]+: out of memory|oomkilled(?!:? false)|exceeded (job|step) memory"
        r"|node was low on resource: memory|state\W? out_of_memory|crashed after using all available ram",
        "The limit was that of the job or its container, so asking for more may do (--mem, resources.limits.memory).",
        outside=True,
    ),
    ErrorPattern(
        "ray",
        "host_oom",
        "proof",
        r"due to the node running low on memory|killed due to memory pressure|more than \d+% of the memory on node",
        "Ray kills the newest task on a full node, which need not be the largest.",
    ),
    ErrorPattern(
        "worker_killed",
        "host_oom",
        "likely",
        r"worker \(pid \d+\) is killed by signal: killed",
        _SIGKILL,
    ),
    ErrorPattern(
        "killed",
        "host_oom",
        "likely",
        r"exitcode\W? -9|signal 9 \(sigkill\) received|terminated with (code -9|signal sigkill)"
        r"|return code = -9|died with <signals.sigkill|exit(ed)? (with)? (code|status)?\W? 137(?!\d)",
        _SIGKILL,
        outside=True,
    ),
    ErrorPattern(
        "killed",
        "host_oom",
        "likely",
        r"^\W*Killed(: 9)?\W*$|line \d+: +\d+ Killed\b|^\[\d+\][\d +-]+[Kk]illed |^zsh: killed|task \d+: Killed"
        r"|(\d|/s|/it)\W?Killed$",
        _SIGKILL,
        outside=True,
        whole_line=True,
    ),
]

_LOADER = [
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
        r"exitcode\W? -7|signal 7 \(sigbus\)|with signal sigbus|bus error \(core dumped",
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
        "Despite its pattern, this error usually comes from the limit on open files.",
    ),
    ErrorPattern("forked_cuda", "worker_crash", "proof", r"cannot re-initialize cuda in forked subprocess"),
    ErrorPattern(
        "worker_exit",
        "worker_crash",
        "echo",
        r"worker \(pid(\(s\))? [\d,]+\) (exited unexpectedly|is killed by signal: terminated)"
        r"|pin memory thread exited unexpectedly",
        "This message gives no reason. Rerun with num_workers=0 to see the error itself.",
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

_COLLECTIVES = [
    ErrorPattern(
        "collective",
        "collective_timeout",
        "proof",
        r"caught collective operation timeout|watchdog got stuck for|heartbeat monitor timed out"
        r"|ran for \d+ (ms|milliseconds) before timing out|watchdog callback timed out|timeout at nccl work",
        _SYMPTOM,
        outside=True,
    ),
    ErrorPattern(
        "collective",
        "collective_timeout",
        "possible",
        r"we are taking the entire process down|error or timeout\) detected by watchdog",
        "NCCL's watchdog says this after a timeout or an error. The line that tells which is not in this log.",
        outside=True,
    ),
    ErrorPattern(
        "collective",
        "collective_timeout",
        "proof",
        r"timed out waiting \d+ ms for (recv|send)|timeout waiting for key|timed out initializing process group"
        r"|timed out after \d+ seconds waiting for clients|error: socket timeout",
        _SYMPTOM,
    ),
]

_LOOK_ALIKES = [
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
        r"out of resource: shared memory",
        "This is a Triton kernel's on-chip memory, not the GPU's and not /dev/shm. It needs smaller blocks or fewer "
        "stages.",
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
        r"failed \(exitcode: -?\d|segmentation fault \(core dumped|fatal python error",
        "This says only that a process ended. Its reason, if it gave one, is in that process's own output.",
        outside=True,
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
_REMARKS = [
    ErrorPattern("skipped", "not_memory", "remark", r"skip(ping|ped) (the|this|current)? (batch|iteration|sample)"),
    ErrorPattern(
        "searched",
        "not_memory",
        "remark",
        r"failed, trying batch size|finished batch size finder|autobatch: using batch"
        r"|(retrying|trying again) with (a)? (smaller)? batch|(reducing|halving|decreasing) (the)? batch.?size to \d",
    ),
]

PATTERNS = [*_GPU, *_HOST, *_LOADER, *_COLLECTIVES, *_LOOK_ALIKES, *_REMARKS]

# For an exception that no pattern knows.
ERROR = ErrorPattern("error", "not_memory", "proof", "")
ECHO = ErrorPattern(
    "error",
    "not_memory",
    "echo",
    r"childfailederror|processraisedexception|processexitedexception|calledprocesserror|signalexception|eoferror"
    r"|brokenpipeerror|connection(reset|refused)error|connection (closed|reset) by|queue\.empty|keyboardinterrupt"
    r"|dist(backend|network|store)error|nccl (error|communicator was aborted)|can only (test|join) a child process",
    "This error is what one process says when another has ended, or when it is stopped. The reason is not in this log.",
)
