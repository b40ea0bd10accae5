"""NVML as it behaves on some clusters, chosen by NVML_IS. The real binding is on the virtual GPUs underneath."""

import importlib.machinery
import importlib.util
import os
import sys
import time

_spec = importlib.machinery.PathFinder.find_spec("pynvml", [each for each in sys.path if "targets" not in each])
sys.modules["pynvml"] = real = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(real)
by_index, processes_of = real.nvmlDeviceGetHandleByIndex, real.nvmlDeviceGetComputeRunningProcesses


def handle_by_bus(index):
    """The first is another job's, and the order is not CUDA's."""
    if index == 0:
        raise real.NVMLError(real.NVML_ERROR_NO_PERMISSION)
    return by_index(real.nvmlDeviceGetCount() - 1 - index)


def with_host_ids(handle):
    listed = processes_of(handle)
    for each in listed:
        each.pid += 5_000_000
    return listed


if os.environ["NVML_IS"] == "reordered":
    real.nvmlDeviceGetHandleByIndex = handle_by_bus
elif os.environ["NVML_IS"] == "outside":
    real.nvmlDeviceGetComputeRunningProcesses = with_host_ids
else:
    real.nvmlDeviceGetComputeRunningProcesses = lambda handle: time.sleep(1000)
