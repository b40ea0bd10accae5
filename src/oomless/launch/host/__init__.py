"""Samples the host from outside the job, so that the evidence survives the OOM killer."""

from .monitor import HostMonitor
from .real_gpus import RealGpuMonitor
from .warnings import HostWarnings

__all__ = ["HostMonitor", "HostWarnings", "RealGpuMonitor"]
