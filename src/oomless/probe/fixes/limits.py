"""Fixes that change a setting of the process: the allocator's segments, and the limit on open files."""

from __future__ import annotations

import os
import resource
from typing import Any

import torch

from .. import allocator_settings
from ..hooks import signals
from ..settings import Settings
from .outcomes import applied, declined

_MOST_DESCRIPTORS = 1 << 20


def install(plan: dict[str, Any], settings: Settings) -> None:
    if plan.get("raise_descriptor_limit"):
        _raise_descriptor_limit()
    if plan.get("expandable_segments"):
        _expandable_segments()


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        declined("raise_descriptor_limit", "", f"it is already at the hard limit of {wanted:,}")
        return
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    applied("raise_descriptor_limit", detail=f"from {soft:,} to {wanted:,}")


def _expandable_segments() -> None:
    """Report expandable segments, or take them back where torch is too old.

    The launcher has set the variable, since torch may read it while it is being imported.
    """
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) >= (2, 1):
        signals.cuda_started.connect(_report_segments)
        return
    # Older allocators stop at an option that they do not know.
    name, options = allocator_settings.current(os.environ)
    os.environ[name] = ",".join(each for each in options.split(",") if each != allocator_settings.EXPANDABLE)
    declined("expandable_segments", "", f"they need torch 2.1, and this is {torch.__version__}")


def _report_segments() -> None:
    name, options = allocator_settings.current(os.environ)
    if allocator_settings.EXPANDABLE in options:
        applied("expandable_segments")
    else:
        declined("expandable_segments", "", f"the job has its own {name}={options}")
