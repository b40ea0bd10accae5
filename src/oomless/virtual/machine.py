"""A set of virtual GPUs: the environment that puts a job on them, and what the job did to them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import UserError, missing_part
from .catalog import GpuSpec
from .ledger import GpuUsage, ProcessUsage, create_ledger, read_ledger, was_measured
from .touched import TouchedPages

__all__ = ["SUBSTITUTIONS", "Denial", "GpuUsage", "ProcessUsage", "Refusal", "VirtualMachine"]

BUILT = Path(__file__).resolve().parent / "built"

# A library that is already loaded answers every later request for its name, so the real ones are never opened.
_PRELOADED = ("libcuda.so.1", "libnvidia-ml.so.1", "libnvrtc.so.12", "libnvrtc.so.13")

_MOST_VISIBLE = 120  # PyTorch does not start with more GPUs in one machine

SUBSTITUTIONS: tuple[str, ...] = (
    "Kernels do nothing, and copies and collectives above the copy limit (1 MiB by default) are skipped.",
    "Contexts, NCCL's buffers and library workspaces are modelled, not measured. Convolution workspaces come from the "
    "job's own cuDNN where it is 9.10 or later, and cudnn.benchmark keeps the plan that cuDNN ranks first.",
    "NVRTC compiles nothing, so USE_PYTORCH_KERNEL_CACHE=0 keeps its empty kernels out of PyTorch's cache.",
    "TORCH_DISABLE_NATIVE_JIT=1 makes eager operators use PyTorch's built-in kernels instead of compiling their own.",
    "A CUDA_VISIBLE_DEVICES inherited from the shell is dropped unless it lists every virtual GPU. Of more than "
    f"{_MOST_VISIBLE} GPUs, it is set to the first {_MOST_VISIBLE}, which is as many as PyTorch accepts.",
)


@dataclass(frozen=True)
class Refusal:
    pid: int
    symbol: str
    reason: str


@dataclass(frozen=True)
class Denial:
    """Memory outside PyTorch's allocator that did not fit."""

    pid: int
    gpu: int
    what: str  # "context" or "library"
    requested_bytes: int
    free_bytes: int
    time: float  # as time.time()


class VirtualMachine:
    def __init__(self, gpus: Sequence[GpuSpec], folder: Path) -> None:
        """Every process of the job must be able to write to `folder`."""
        self.gpus = list(gpus)
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        create_ledger(self.folder / "ledger", self.gpus)
        for log in ("refusals", "denials"):
            (self.folder / log).write_bytes(b"")
        self._touched = TouchedPages(self.folder)

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        built = self._listable_built_folder()
        libraries = built / "lib"
        # LD_PRELOAD splits at spaces too, but finds bare names through LD_LIBRARY_PATH, which does not.
        preloaded = _PRELOADED if " " in str(libraries) else [str(libraries / name) for name in _PRELOADED]
        environment = dict(base)
        for name, first in (
            ("LD_PRELOAD", ":".join(preloaded)),
            ("LD_LIBRARY_PATH", libraries),
            ("PATH", built / "bin"),
        ):
            rest = base.get(name, os.defpath if name == "PATH" else "")
            environment[name] = f"{first}:{rest}" if rest else str(first)
        environment.update(
            OOMLESS_VIRTUAL=str(self.folder),
            TRITON_LIBCUDA_PATH=str(libraries),
            USE_PYTORCH_KERNEL_CACHE="0",
            TORCH_DISABLE_NATIVE_JIT="1",
        )
        # Values come from many small operators, between which spinning threads would starve the loader's workers.
        environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        # The caller's value describes the real machine. One that only reorders the virtual GPUs does no harm.
        if sorted(base.get("CUDA_VISIBLE_DEVICES", "").split(",")) != sorted(map(str, range(len(self.gpus)))):
            environment.pop("CUDA_VISIBLE_DEVICES", None)
        if len(self.gpus) > _MOST_VISIBLE:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(_MOST_VISIBLE)))
        return environment

    def usage(self) -> list[GpuUsage]:
        return read_ledger(self.folder / "ledger")

    def was_measured(self) -> bool:
        """Whether NVML or nvidia-smi has told anyone of a GPU's memory."""
        return was_measured(self.folder / "ledger")

    def refusals(self) -> list[Refusal]:
        return [Refusal(int(pid), symbol, reason) for pid, symbol, reason in self._rows("refusals", 3)]

    def denials(self) -> list[Denial]:
        return [
            Denial(int(pid), int(gpu), what, int(requested), int(free), float(time))
            for pid, gpu, what, requested, free, time in self._rows("denials", 6)
        ]

    def host_bytes(self, pid: int) -> int:
        """The share of a process's PSS that touched device pages take, which a real GPU would hold."""
        if not any(process.pid == pid for gpu in self.usage() for process in gpu.processes):
            return 0
        return self._touched.bytes_of(pid)

    def _rows(self, log: str, width: int) -> list[list[str]]:
        *complete, _ = (self.folder / log).read_text(errors="replace").split("\n")
        rows = (line.split("\t", width - 1) for line in complete)
        return [row for row in rows if len(row) == width]

    def _listable_built_folder(self) -> Path:
        """The compiled files, under a name that may stand in a colon-separated list."""
        if not all((BUILT / "lib" / name).is_file() for name in _PRELOADED):
            raise missing_part("virtual GPU", BUILT)
        if not re.search(r"[:;$ ]", str(BUILT)):
            return BUILT
        link = self.folder / "built"
        if not link.is_symlink():
            link.symlink_to(BUILT)
        for path in (link, BUILT):
            if not re.search(r"[:;$]", str(path)):
                return path
        raise UserError(
            f"The loader cannot search {BUILT} or {self.folder}, because both contain ':', ';' or '$'.",
            "Install oomless in a folder without these characters.",
        )
