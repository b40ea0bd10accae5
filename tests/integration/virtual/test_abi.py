"""The CUDA stub against the installed torch: its imported symbols, its headers, and extensions built with nvcc."""

import fnmatch
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from virtual_support import PYTHON, TARGETS, machine_in, run_on

from oomless.virtual.machine import BUILT

NATIVE = BUILT.parent / "native"

# Names such as cungqr_ are LAPACK's.
CUDA_SYMBOL = re.compile(r"_*(cu(?!ng|nm)|nccl|nv)\w+")

# What the runtime's headers need of crt/host_defines.h, which is not in its wheel.
HOST_DEFINES = "".join(f"#define {name}\n" for name in ("__host__", "__device__", "__device_builtin__", "CUDARTAPI"))
HOST_DEFINES += "#define __cudart_builtin__\n#define __align__(n) __attribute__((aligned(n)))\n"
HOST_DEFINES += "#define __builtin_align__(n) __align__(n)\n"


def output_of(*command):
    return subprocess.check_output(list(map(str, command)), text=True)


@pytest.fixture(scope="module")
def packages():
    return Path(output_of(PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('platlib'))").strip())


def symbols(which, libraries):
    names = {line.split()[-1].split("@")[0] for line in output_of("nm", "-D", which, *libraries).splitlines() if line}
    return set(filter(CUDA_SYMBOL.fullmatch, names))


def unanswered(names):
    lines = [line.split("#")[0].strip() for path in NATIVE.glob("**/host_side.txt") for line in path.open()]
    answered = symbols("--defined-only", BUILT.glob("lib/*.so.*"))
    missing = {name for name in names if not {name, f"{name}_v2"} & answered}
    return sorted(name for name in missing if not any(fnmatch.fnmatchcase(name, pattern) for pattern in lines))


def test_every_imported_symbol_is_answered_refused_or_left_to_the_host(packages):
    imported = symbols("--undefined-only", [*packages.glob("torch/lib/*.so"), *packages.glob("torchvision/*.so")])
    assert len(imported) > 300 and unanswered(imported) == []


def test_every_symbol_looked_up_by_name_is_answered_or_refused(packages):
    in_c10 = re.findall(rb"\0((?:cu|nvml)[A-Z]\w{5,})(?=\0)", (packages / "torch/lib/libc10_cuda.so").read_bytes())
    in_triton = re.findall(r"\b(cu[A-Z][a-zA-Z0-9]+)\(", (packages / "triton/backends/nvidia/driver.c").read_text())
    names = {name.decode() for name in in_c10} | {name for name in in_triton if not name.endswith("Handle")}
    assert {"cuMemCreate", "cuModuleLoadData"} <= names and unanswered(names) == []
    assert "cuStreamWriteValue32" in symbols("--defined-only", [BUILT / "lib/libcuda.so.1"])  # as torch 2.6 asks for it


def test_layouts_match_the_headers(packages, tmp_path):
    (header,) = packages.glob("nvidia/*/include/cuda_runtime_api.h")
    (tmp_path / "crt").mkdir()
    (tmp_path / "crt" / "host_defines.h").write_text(HOST_DEFINES)
    (tmp_path / "crt" / "host_config.h").write_text("")
    include = ["-I", tmp_path, "-I", header.parent]
    output_of("cc", *include, TARGETS / "layouts.c", BUILT / "lib" / "libcuda.so.1", "-o", tmp_path / "layouts")
    assert run_on(machine_in(tmp_path, "t4,h100"), tmp_path / "layouts").stdout == "checked\n"


def test_a_call_that_reaches_the_real_runtime_is_refused_by_name(packages, tmp_path):
    (runtime,) = packages.glob("nvidia/*/lib/libcudart.so.*")
    machine = machine_in(tmp_path, "t4")
    code = f"import ctypes; print(ctypes.CDLL({str(runtime)!r}).cudaDestroyTextureObject(0))"
    assert run_on(machine, sys.executable, "-c", code).stdout not in ("", "0\n")
    assert [refusal.symbol for refusal in machine.refusals()] == ["cudaDestroyTextureObject"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_extensions_run_unless_they_link_the_runtime_statically(tmp_path):
    output_of("nvcc", "-c", "-arch=sm_80", "-Xcompiler=-fPIC", TARGETS / "extension.cu", "-o", tmp_path / "extension.o")
    results = {}
    for linking in ("shared", "static"):
        library, machine = tmp_path / f"{linking}.so", machine_in(tmp_path / linking, "rtx4090")
        output_of("nvcc", "-shared", "-arch=sm_80", f"-cudart={linking}", tmp_path / "extension.o", "-o", library)
        done = run_on(machine, sys.executable, "-c", f"import ctypes; print(ctypes.CDLL('{library}').run_extension())")
        assert done.returncode == 0, done.stderr
        results[linking] = int(done.stdout), [refusal.reason for refusal in machine.refusals()]
    assert results["shared"] == (0, [])
    status, (reason,) = results["static"]
    assert status != 0 and "static.so" in reason
