"""The ledger, visible devices, NVML and nvidia-smi, with real processes and no torch."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from support import MIB
from virtual_support import environment_of, machine_in, run_on

from oomless.errors import UserError
from oomless.virtual import machine as machine_module
from oomless.virtual.machine import ProcessUsage

PRELUDE = """
import ctypes, os, sys
from ctypes import byref, c_int, c_size_t, c_void_p
cuda = ctypes.CDLL("libcuda.so.1")
def malloc(mib):
    address = c_void_p()
    cuda.cudaMalloc(byref(address), c_size_t(mib << 20))
    return address
def hold():
    print("ready", flush=True)
    sys.stdin.read()
"""


def program(code):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]


def printed(machine, code, **variables):
    done = run_on(machine, *program(code), **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture
def start():
    """Starts a program, and returns once it has called hold()."""
    started = []

    def start(machine, code):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(program(code), env=environment_of(machine), **pipes))
        assert started[-1].stdout.readline() == b"ready\n"
        return started[-1]

    yield start
    for process in started:
        process.communicate()


def test_processes_share_a_gpu_and_a_zombie_holds_nothing(tmp_path, start):
    machine = machine_in(tmp_path, "1GiB")
    holder = start(machine, "malloc(300)\nif os.fork(): hold()\nelse: sys.stdin.read()")
    assert machine.usage()[0].processes == [ProcessUsage(holder.pid, 400 * MIB, 0, 300 * MIB)]
    assert printed(machine, "print(cuda.cudaSetDevice(0), cuda.cudaFree(None))") == ["2", "2"]
    (denial,) = machine.denials()
    assert (denial.what, denial.requested_bytes, denial.free_bytes) == ("context", 400 * MIB, 324 * MIB)
    holder.kill()
    os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # its forked child lives on
    assert machine.usage()[0].used_bytes == 0
    assert printed(machine, "print(bool(malloc(624)), bool(malloc(2)))") == ["True", "False"]
    (gpu,) = machine.usage()
    assert (gpu.used_bytes, gpu.peak_used_bytes, gpu.peak_overhead_bytes) == (0, 1024 * MIB, 400 * MIB)


def test_racing_threads_and_processes_never_overdraw(tmp_path):
    machine = machine_in(tmp_path, "2GiB")
    code = """
        import random, threading
        os.fork(); os.fork()
        def churn(seed):
            chance, held = random.Random(seed), []
            for _ in range(300):
                held.append(malloc(chance.randint(1, 90)))
                if len(held) > 3: cuda.cudaFree(held.pop(chance.randrange(4)))
            for address in held: cuda.cudaFree(address)
        threads = [threading.Thread(target=churn, args=(seed,)) for seed in range(3)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        from oomless.virtual.ledger import read_ledger
        import pathlib
        ledger = pathlib.Path(os.environ["OOMLESS_VIRTUAL"], "ledger")
        if os.fork() == 0:
            held = [p.allocator_bytes for p in read_ledger(ledger)[0].processes if p.pid == os.getppid()]
            os.write(1, b"%d " % sum(held))
        else: os.wait()
    """
    assert printed(machine, code) == ["0"] * 4
    assert 400 * MIB < machine.usage()[0].peak_used_bytes <= 2048 * MIB


def test_exec_gives_the_gpu_back(tmp_path):
    again = program("print(bool(malloc(600)))")
    assert printed(machine_in(tmp_path, "1GiB"), f"malloc(600); os.execv(sys.executable, {again!r})") == ["True"]


def test_host_bytes_are_the_touched_device_pages(tmp_path, start):
    machine = machine_in(tmp_path, "h100")
    code = """
        private, shared, other = malloc(60_000), malloc(100), bytearray(b"x") * (50 << 20)
        ctypes.memset(private, 1, 8 << 20)
        cuda.cudaIpcGetMemHandle(ctypes.create_string_buffer(64), shared)
        ctypes.memset(shared, 1, 4 << 20)
        hold()
    """
    assert machine.host_bytes(start(machine, code).pid) == 12 * MIB
    assert machine.host_bytes(os.getpid()) == 0


@pytest.mark.parametrize(
    ("visible", "gpus"),
    [("2,0", "2 0"), ("1023", "1023"), ("1,x,2", "1"), ("3, GPU-9e37", "3 0"), ("GPU-", ""), ("", ""), ("-1", "")],
)
def test_the_script_chooses_its_gpus(tmp_path, visible, gpus):
    code = f"""
        os.environ["CUDA_VISIBLE_DEVICES"] = {visible!r}
        count = c_int()
        cuda.cudaGetDeviceCount(byref(count))
        print(*map(cuda.oomless_gpu_index, range(count.value)))
    """
    assert printed(machine_in(tmp_path, "h100:1024"), code) == gpus.split()


@pytest.mark.parametrize(("inherited", "kept"), [("1,0", "1,0"), ("0", None), ("", None), ("4,5", None)])
def test_the_shell_cannot_hide_the_gpus(tmp_path, inherited, kept):
    environment = machine_in(tmp_path, "t4:2").environment({"CUDA_VISIBLE_DEVICES": inherited, "LD_PRELOAD": "own.so"})
    assert environment.get("CUDA_VISIBLE_DEVICES") == kept and environment["LD_PRELOAD"].endswith(":own.so")


@pytest.mark.parametrize(("installed", "scratch"), [("my tools", "my scratch"), ("a:b", "plain"), ("a b", "c:d")])
def test_awkward_paths(tmp_path, monkeypatch, installed, scratch):
    monkeypatch.setattr(machine_module, "BUILT", shutil.copytree(machine_module.BUILT, tmp_path / installed))
    machine = machine_in(tmp_path / scratch, "t4")
    assert printed(machine, "print(ctypes.CDLL(None).cudaSetDevice(0), os.system('nvidia-smi >/dev/null'))") == [
        "0",
        "0",
    ]


def test_a_missing_build_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(machine_module, "BUILT", tmp_path)
    with pytest.raises(UserError, match="C compiler"):
        machine_in(tmp_path, "t4").environment({})


def test_a_program_that_never_calls_cuda_sees_nothing(tmp_path):
    done = run_on(machine_in(tmp_path, "t4"), "sh", "-c", "ls -l /proc/$$/fd /proc/$$/task; cat /proc/$$/maps")
    assert "libcuda.so.1" in done.stdout and "ledger" not in done.stdout and done.stderr == ""


def test_an_unknown_driver_call_is_refused_when_called(tmp_path):
    machine = machine_in(tmp_path, "t4")
    code = """
        function = c_void_p()
        for name in (b"cuNeverCalled", b"cuTexObjectCreate"):
            cuda.cuGetProcAddress_v2(name, byref(function), 12000, 0, None)
        print(ctypes.CFUNCTYPE(c_int)(function.value)())
    """
    assert printed(machine, code) == ["801"]
    assert [refusal.symbol for refusal in machine.refusals()] == ["cuTexObjectCreate"]


def test_nvml_and_nvidia_smi(tmp_path, start):
    machine = machine_in(tmp_path, "t4,rtx3090")
    pid = start(machine, "cuda.cudaSetDevice(1); malloc(100); hold()").pid
    code = """
        import pynvml as n
        n.nvmlInit()
        GPU = n.nvmlDeviceGetHandleByUUID(n.nvmlDeviceGetUUID(n.nvmlDeviceGetHandleByIndex(1)))
        GPU = n.nvmlDeviceGetHandleByPciBusId(n.nvmlDeviceGetPciInfo(GPU).busId)
        (process,) = n.nvmlDeviceGetComputeRunningProcesses(GPU)
        print(n.nvmlDeviceGetCount(), n.nvmlDeviceGetName(GPU), n.nvmlDeviceGetMemoryInfo(GPU).used >> 20)
        print(process.pid, process.usedGpuMemory >> 20, n.nvmlDeviceGetUtilizationRates(GPU).gpu)
    """
    assert " ".join(printed(machine, code)) == f"2 NVIDIA GeForce RTX 3090 417 {pid} 417 0"

    def smi(*arguments):
        return run_on(machine, "nvidia-smi", *arguments).stdout

    assert (
        smi("--query-gpu=index,memory.free", "--format=csv") == "index, memory.free [MiB]\n0, 14909 MiB\n1, 23708 MiB\n"
    )
    assert smi("-i", "0", "--query-gpu=name,compute_cap", "--format=csv,noheader") == "Tesla T4, 7.5\n"
    assert smi("--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits") == f"{pid}, 417\n"
    assert smi("-L").startswith("GPU 0: Tesla T4 (UUID: GPU-")
    assert "417MiB /  24125MiB" in smi() and str(pid) in smi()
    assert run_on(machine, "nvidia-smi", "-i", "2").returncode == 6


def test_ranks_that_disagree_hang_until_aborted(tmp_path):
    code = """
        comms, data = (c_void_p * 2)(), malloc(2)
        assert cuda.ncclCommInitAll((c_void_p * 2)(), 2, (c_int * 2)(0, 0)) == 5  # two ranks on one GPU
        cuda.ncclCommInitAll(comms, 2, None)
        cuda.ncclGroupStart()
        cuda.ncclSend(data, c_size_t(2), 7, 1, c_void_p(comms[0]), None)
        cuda.ncclRecv(data, c_size_t(1), 7, 0, c_void_p(comms[1]), None)
        cuda.ncclGroupEnd()
        cuda.cudaSetDevice(1)
        print(cuda.cudaStreamQuery(None))
        cuda.ncclCommAbort(c_void_p(comms[1]))
        print(cuda.cudaStreamSynchronize(None))
    """
    done = run_on(machine_in(tmp_path, "t4:2"), *program(code))
    assert done.stdout.split() == ["600", "0"] and "rank 1 expects 4 bytes, and rank 0 sent 8" in done.stderr


def test_every_narrow_float_survives_a_reduction(tmp_path):
    """With a single rank, the maximum of any bit pattern but a NaN is itself."""
    code = """
        comm, data = c_void_p(), malloc(2)
        cuda.ncclCommInitAll(byref(comm), 1, None)
        for kind, bits in ((6, 16), (9, 16), (10, 8), (11, 8)):
            numbers = ((ctypes.c_uint16 if bits == 16 else ctypes.c_uint8) * 2**bits).from_address(data.value)
            numbers[:] = range(2**bits)
            cuda.ncclAllReduce(data, data, c_size_t(2**bits), kind, 2, comm, None)
            print(sum(after != before for before, after in enumerate(numbers)))
    """
    nans = {"float16": 2046, "bfloat16": 254, "e4m3": 2, "e5m2": 6}  # all become one NaN
    assert printed(machine_in(tmp_path, "t4"), code) == [str(count - 1) for count in nans.values()]
