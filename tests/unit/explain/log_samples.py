"""Small logs in each dialect, and the ways in which real logs are dirtier."""

import gzip
import io
import json
import random
import re
import textwrap

from oomless.diagnose.external.logs import diagnose_log
from oomless.record.inputs import Input
from oomless.record.logs import read_log

HINT = " If reserved memory is >> allocated memory try setting max_split_size_mb to avoid fragmentation."
FORWARD = ("/srv/net.py", 12, "forward", "return self.body(x)")
CALL = ("/opt/venv/lib/python3.9/site-packages/torch/nn/modules/module.py", 1501, "_call_impl", "return call(*args)")
MAIN = ("/srv/main.py", 80, "<module>", "main()")


def explain(log):
    data = log.encode() if isinstance(log, str) else log
    return diagnose_log(read_log(Input(io.BytesIO(data), "job.log")))


def answer(report):
    """What must not depend on a log's dirt."""
    failure = report.failure
    names = ("kind", "phase", "file", "line", "requested_bytes", "capacity_bytes", "allocated_bytes", "reserved_bytes")
    figures = failure and [getattr(failure, name) for name in (*names, "free_bytes")]
    return report.verdict, figures, [finding.cause for finding in report.findings]


def library(path, function):
    return (f"/opt/venv/lib/python3.9/site-packages/{path}", 100, function, "return inner(x)")


def traceback(error, *frames):
    quoted = (f'  File "{file}", line {line}, in {function}\n    {source}\n' for file, line, function, source in frames)
    return f"Traceback (most recent call last):\n{''.join(quoted)}{error}\n"


def bar(label, done=3, total=50):
    return f"{label}: {100 * done // total:3}%|███       | {done}/{total} [00:04<01:02,  1.31it/s, val_loss=0.4]"


def steps(count):
    return "".join(f"epoch 1 step {step} loss 0.{step % 97}\n" for step in range(count))


def old_oom(request="512.00 MiB", allocated="10.00 GiB", free="100.00 MiB", reserved="10.25 GiB", word="CUDA"):
    return (
        f"RuntimeError: {word} out of memory. Tried to allocate {request} (GPU 0; 11.00 GiB total capacity; "
        f"{allocated} already allocated; {free} free; {reserved} reserved in total by PyTorch){HINT}"
    )


def new_oom(middle="", free="64.00 MiB", allocated="22.00 GiB", pools=""):
    return (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1024.00 MiB. GPU 0 has a total capacity of "
        f"24.00 GiB of which {free} is free. {middle}Of the allocated memory {allocated} is allocated by PyTorch, "
        f"{pools}and 512.00 MiB is reserved by PyTorch but unallocated.{HINT}"
    )


def timeout(rank, number=90, operation="ALLGATHER"):
    return (
        f"[E ProcessGroupNCCL.cpp:475] [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum="
        f"{number}, OpType={operation}, Timeout(ms)=600000) ran for 600412 milliseconds before timing out.\n"
    )


def in_worker(error):
    outer = traceback(f"{error.split(':')[0]}: Caught {error.split(':')[0]} in DataLoader worker process 2.", MAIN)
    frames = library("torch/utils/data/_utils/worker.py", "_worker_loop"), ("/srv/data.py", 9, "__getitem__", "f(i)")
    return f"{outer}Original {traceback(error, *frames)}"


GPU, HOST, SHM, FILES = "gpu_oom", "host_oom", "shared_memory", "file_descriptors"
WORKER, RANKS, OTHER = "worker_crash", "collective_timeout", "not_memory"
ADAM = library("torch/optim/adam.py", "step")
ASSERTION = "Indexing.cu:90: select: block: [3,0,0], thread: [7,0,0] Assertion `index < size` failed.\n"
TORCHRUN = "ERROR:torch.distributed.elastic.api:failed (exitcode: {}) local_rank: 1 (pid: 77) of binary\n"
SIGNAL = "RuntimeError: DataLoader worker (pid 61) is killed by signal: {}."
EXITED = "RuntimeError: DataLoader worker (pid(s) 61, 62) exited unexpectedly"
ALLOCATOR = "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate {} bytes. Error code 12"
VLLM_START = (
    "ValueError: Free memory on device cuda:1 (3.5/24.0 GiB) on startup is less than desired GPU memory utilization "
    "(0.9, 21.5 GiB)."
)
BARE = old_oom().removeprefix("RuntimeError: ") + "\n"

# Each is a log, its kind and its cause.
SAMPLES = {
    "full": (traceback(old_oom(), MAIN, CALL, FORWARD), GPU, "too_large"),
    "prose": (traceback(new_oom("Process 5 has 23.90 GiB memory in use. "), MAIN, FORWARD, CALL), GPU, "too_large"),
    "npu": (old_oom(word="NPU"), GPU, "too_large"),
    "fragmented": (old_oom(allocated="7.00 GiB"), GPU, "fragmentation"),
    "shared GPU": (new_oom("Process 5 has 19.00 GiB memory in use. ", allocated="4.00 GiB"), GPU, "other_process"),
    "huge": (old_oom("40.00 GiB", "1.00 GiB", "9.00 GiB", "1.00 GiB"), GPU, "single_huge_request"),
    "exabyte": ("CUDA out of memory. Tried to allocate more than 1EB memory.", GPU, "single_huge_request"),
    "metal buffer": ("RuntimeError: Invalid buffer size: 21.50 GB", GPU, "single_huge_request"),
    "fraction": (new_oom("12.00 GiB allowed; ", "11.00 GiB", "11.25 GiB"), GPU, "memory_fraction"),
    "room to spare": (old_oom("2.00 MiB", "1.00 GiB", "9.00 GiB", "1.00 GiB"), GPU, None),
    "cut short": ("OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB. GPU ", GPU, None),
    "adam": (traceback(old_oom(), MAIN, ADAM), GPU, "optimizer_state"),
    "closure": (traceback(old_oom(), MAIN, ADAM, CALL, FORWARD), GPU, "too_large"),
    "resume": (traceback(old_oom(), MAIN, library("torch/serialization.py", "load")), GPU, "checkpoint_load"),
    "recompute": (traceback(old_oom(), MAIN, library("torch/utils/checkpoint.py", "checkpoint")), GPU, "too_large"),
    "validate": (traceback(old_oom(), ("/srv/main.py", 5, "validate", "net(x)"), FORWARD), GPU, "validation"),
    "train_and_eval": (traceback(old_oom(), ("/srv/main.py", 5, "train_and_eval", "f()"), FORWARD), GPU, "too_large"),
    "dynamo": (traceback(old_oom(), MAIN, library("torch/_dynamo/eval_frame.py", "_fn")), GPU, "too_large"),
    "validation bar": (f"{bar('Validating')}\n{traceback(old_oom(), MAIN, FORWARD)}", GPU, "validation"),
    "training bar": (f"{bar('Validating', 50)}\n{bar('Epoch 2')}\n{old_oom()}", GPU, "too_large"),
    "shards loaded": (f"{bar('Loading checkpoint shards', 50)}\n{old_oom()}", GPU, "too_large"),
    "skipped": (f"{BARE}Skipping this batch\n{traceback('TypeError: no loss', MAIN)}", GPU, "swallowed_oom"),
    "silently skipped": (BARE + steps(3) + BARE + steps(3), GPU, "swallowed_oom"),
    "logged thrice": (BARE * 3 + traceback(old_oom(), MAIN) + "Gradient overflow. Skipping step", GPU, "too_large"),
    "aborted": (
        "RuntimeError: NCCL communicator was aborted on rank 1.  Original reason for failure was: watchdog callback "
        "timed out.",
        RANKS, None,
    ),
    "wrapper alone": ("KeyError: Caught KeyError in DataLoader worker process 0.", WORKER, None),
    "worker's MemoryError": (in_worker("MemoryError"), HOST, "worker_memory"),
    "excerpt": (
        f"RuntimeError: Caught RuntimeError in DataLoader worker process 0.\n{ALLOCATOR.format(1 << 20)}",
        HOST, "worker_memory",
    ),
    "fairseq": ("WARNING | attempting to recover from OOM in forward/backward pass", GPU, "swallowed_oom"),
    "thc": ("THCudaCheck FAIL file=THCStorage.cu line=66 error=2 : out of memory", GPU, None),
    "driver": (traceback("RuntimeError: CUDA error: out of memory", MAIN), GPU, None),
    "driver in a worker": (in_worker("RuntimeError: CUDA error: out of memory"), GPU, "worker_cuda_context"),
    "cublas": ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", GPU, None),
    "cudnn": ("RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED", GPU, None),
    "engine": ("RuntimeError: FIND was unable to find an engine to execute this computation", GPU, None),
    "nccl": ("n1:5:9 [0] alloc.h:50 NCCL WARN Cuda failure 2 'out of memory'", GPU, None),
    "level zero": ("RuntimeError: Native API failed: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)", GPU, None),
    "oom, then timeout": (traceback(old_oom(), MAIN) + timeout(1) + TORCHRUN.format(-9), GPU, "too_large"),
    "error survived": (traceback("OSError: upload failed", MAIN) + steps(9) + timeout(0), RANKS, None),
    "error, then timeout": (traceback("ValueError: bad label", MAIN) + timeout(0), OTHER, None),
    "timeout, then exabyte": (timeout(0) + "CUDA out of memory. Tried to allocate more than 1EB memory.", RANKS, None),
    "diverged": (timeout(0) + timeout(1, 91, "BROADCAST"), RANKS, "rank_mismatch"),
    "gloo": ("RuntimeError: [pair.cc:81] Timed out waiting 1800000ms for send operation to complete", RANKS, None),
    "heartbeat": ("[F ProcessGroupNCCL.cpp:9] ProcessGroupNCCL's watchdog got stuck for 600seconds", RANKS, None),
    "pinned": (
        "RuntimeError: Caught RuntimeError in pin memory thread for device 0.\nOriginal "
        + traceback("RuntimeError: CUDA error: out of memory", library("torch/utils/data/_utils/pin_memory.py", "f")),
        HOST, None,
    ),
    "th": ("RuntimeError: $ Torch: not enough memory: you tried to reallocate 0GB. Buy new RAM!", HOST, None),
    "host allocator": (ALLOCATOR.format(1 << 38), HOST, "single_huge_request"),
    "worker allocator": (in_worker(ALLOCATOR.format(1 << 28)), HOST, "worker_memory"),
    "numpy": ("_ArrayMemoryError: Unable to allocate 300. MiB for an array with shape (9, 9)", HOST, None),
    "python": (traceback("MemoryError", MAIN), HOST, None),
    "mmap": ("RuntimeError: unable to mmap 64 bytes from file </torch_1_2>: Cannot allocate memory (12)", HOST, None),
    "fork": (
        traceback("OSError: [Errno 12] Cannot allocate memory", library("popen_fork.py", "_launch")),
        HOST, "worker_memory",
    ),
    "cgroup": ("Memory cgroup out of memory: Killed process 8 (pt_data_worker) anon-rss:9kB", HOST, "worker_memory"),
    "slurm": ("error: Detected 2 oom_kill events in StepId=4.batch. Some tasks have been OOM Killed.", HOST, None),
    "kubernetes": ("    Reason:       OOMKilled\n    Exit Code:    137", HOST, None),
    "ray": ("ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.", HOST, None),
    "shell": ("run.sh: line 4:  7731 Killed                  python main.py", HOST, None),
    "killed on a bar": (bar("Epoch 1") + "Killed", HOST, None),
    "peer killed": (traceback("RuntimeError: Connection closed by peer", MAIN) + TORCHRUN.format(-9), HOST, None),
    "killed loading": (f"{bar('Loading checkpoint shards')}\n{TORCHRUN.format(-9)}", HOST, "checkpoint_load"),
    "worker killed": (traceback(SIGNAL.format("Killed"), ADAM) + traceback(EXITED, MAIN), HOST, "worker_memory"),
    "windows": ('OSError: [WinError 1455] Die Auslagerungsdatei ist zu klein.', HOST, None),
    "windows worker": (
        traceback("OSError: [WinError 1455] Fichier insuffisant", library("multiprocessing/spawn.py", "spawn_main")),
        HOST, "worker_memory",
    ),
    "windows weights": ("OSError: 页面文件太小。 (os error 1455)", HOST, "checkpoint_load"),
    "windows 8": ("OSError: [WinError 8] Недостаточно ресурсов", HOST, None),
    "windows 87": ("OSError: [WinError 87] Falscher Parameter", OTHER, None),
    "translated errno": ("OSError: [Errno 12] Nicht genügend Hauptspeicher", HOST, None),
    "kaggle": ("Your notebook tried to allocate more memory than is available.", HOST, None),
    "mig": (
        'RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at "c10/cuda/CUDACachingAllocator.cpp":9', GPU, None,
    ),
    "vllm blocks": ("ValueError: No available memory for the cache blocks.", GPU, "too_large"),
    "vllm start": (VLLM_START, GPU, "other_process"),
    "dispatched": ("ValueError: Some modules are dispatched on the CPU or the disk.", GPU, "too_large"),
    "paged": ("Error out of memory at line 9 in file /b/csrc/pythonInterface.cpp", GPU, "optimizer_state"),
    "comfyui": ("Got an OOM, unloading all loaded models.", GPU, None),
    "map": ("RuntimeError: One of the subprocesses has abruptly died during map operation.", WORKER, None),
    "dominant": (old_oom("6.00 GiB", "5.00 GiB", "5.00 GiB", "5.25 GiB"), GPU, "single_huge_request"),
    "bus error": (SIGNAL.format("Bus error") + "\n" + EXITED, SHM, "shm_too_small"),
    "new shm": ("RuntimeError: unable to allocate shared memory(shm) for file </torch_3>", SHM, "shm_too_small"),
    "semaphore": (
        traceback("OSError: [Errno 28] No space left on device", library("multiprocessing/synchronize.py", "__init__")),
        SHM, "shm_too_small",
    ),
    "full disk": (traceback("OSError: [Errno 28] No space left on device", MAIN), OTHER, None),
    "ancdata": (
        "RuntimeError: received 0 items of ancdata\nRuntimeError: Pin memory thread exited unexpectedly",
        FILES, "fd_limit",
    ),
    "shm object": ("RuntimeError: unable to open shared memory object </torch_3> in read-write", FILES, "fd_limit"),
    "worker abort": (SIGNAL.format("Aborted"), WORKER, None),
    "worker exit": (traceback("_queue.Empty", CALL) + traceback(EXITED, MAIN), WORKER, None),
    "worker error": (in_worker("KeyError: 'label'"), WORKER, None),
    "interrupted": (traceback("KeyboardInterrupt", MAIN, library("data/dataloader.py", "_try_get_data")), "hang", None),
    "assertion first": (ASSERTION + "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED", OTHER, None),
    "assertion last": ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED\n" + ASSERTION, OTHER, None),
    "illegal access": ("RuntimeError: CUDA error: an illegal memory access was encountered", OTHER, None),
    "triton": ("OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 101376", OTHER, None),
    "mapping warning": ("[W] expandable_segments: memory mapping failed with OOM on device 0", OTHER, None),
    "time limit": ("slurmstepd: error: *** JOB 5 CANCELLED DUE TO TIME LIMIT ***\n" + TORCHRUN.format(-9), OTHER, None),
    "segfault": (TORCHRUN.format(-11), OTHER, None),
    "quoted in code": (
        traceback("NameError: e", ("/srv/main.py", 5, "main", "print('CUDA error: out of memory', e)")), OTHER, None,
    ),
}  # fmt: skip


def _each(change):
    return lambda log: "".join(f"{change(line)}\n" for line in log.splitlines())


def _hard_wrap(width):
    return _each(lambda line: "\n".join(re.findall(f".{{1,{width}}}", line)))


def _word_wrap(line):
    return textwrap.fill(line, 72, break_long_words=False, break_on_hyphens=False)


def _boxed(log):
    rows = _each(lambda line: f"│ {line:<72} │")(_each(lambda line: textwrap.fill(line, 72))(log))
    return f"╭{'─' * 74}╮\n{rows}╰{'─' * 74}╯\n"


def _notebook(log):
    source = ["try: train()\n", "except RuntimeError: print('CUDA error: out of memory')\n"]
    outputs = [{"output_type": "stream", "name": "stderr", "text": log.splitlines(keepends=True)}]
    return json.dumps({"cells": [{"cell_type": "code", "source": source, "outputs": outputs}]}, indent=1)


def _two_ranks(log):
    rng = random.Random(len(log))
    pending = {rank: log.splitlines() for rank in (0, 1)}
    merged = []
    while ranks := [rank for rank, lines in pending.items() if lines]:
        rank = rng.choice(ranks) if merged else 0
        merged.append(f"[rank{rank}]: {pending[rank].pop(0)}\n")
    return "".join(merged)


DIRT = {
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "utf-16": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda log: log.encode("utf-16-be"),
    "windows-1252": lambda log: f"Données prêtes\n{log}".encode("cp1252", "replace"),
    "gzip": lambda log: gzip.compress(log.encode("utf-8-sig")),
    "colour": lambda log: re.sub(r"\w+Error|\d+\.\d+|memory", "\x1b[1;31m\\g<0>\x1b[0m", log),
    "glued to a bar": lambda log: "".join(f"\r{bar('Epoch 1', done)}" for done in range(20)) + log,
    "rank": _each(lambda line: f"[rank3]: {line}"),
    "srun": _each(lambda line: f" 3: {line}"),
    "logging": _each(lambda line: f"2025-03-01 10:22:31,004 - trainer - ERROR - {line}"),
    "loguru": _each(lambda line: f"2025-03-01 10:22:31.004 | ERROR    | core.launch:run:98 - {line}"),
    "ray": _each(lambda line: f"\x1b[36m(RayTrainWorker pid=411, ip=10.0.0.2)\x1b[0m {line}"),
    "vllm": _each(lambda line: f"(Worker rank=1 pid=52) ERROR 05-10 16:00:15 engine.py:135] {line}"),
    "stacked prefixes": _each(lambda line: f"2025-03-01T10:22:31.123456Z node-07: [default1]:[rank9]: {line}"),
    "docker": _each(lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"})),
    "tgi": _each(lambda line: json.dumps({"level": "ERROR", "fields": {"message": line}})),
    "two ranks": _two_ranks,
    "wrapped at 80": _hard_wrap(80),
    "wrapped at 61": _hard_wrap(61),
    "wrapped at words": _each(_word_wrap),
    "wrapped, then prefixed": lambda log: _each(lambda line: f"[12:00:01] {line}")(_hard_wrap(100)(log)),
    "box": _boxed,
    "retyped": lambda log: log.replace("GPU 0", "GPU O").replace("'", "’").replace(" GiB", "\xa0GB"),
    "no indents": _each(str.lstrip),
    "quoted": _each(lambda line: f"> {line}"),
    "notebook": _notebook,
}
