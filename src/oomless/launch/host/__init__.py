"""Samples the host from outside the job, so that the evidence survives the OOM killer."""

from .guard import HostGuard
from .monitor import HostMonitor
from .real_cards import RealCardMonitor
from .warnings import HostWarnings

__all__ = ["HostGuard", "HostMonitor", "HostWarnings", "RealCardMonitor"]
