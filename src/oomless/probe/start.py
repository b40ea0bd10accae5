"""Installs the parts of the probe, once torch has been imported."""

from __future__ import annotations

import importlib

from .channel import read_settings
from .guard import report_fault


def start() -> None:
    settings = read_settings()
    # Each wraps those before it, so the watcher sees the job as the plan changed it.
    for part, wanted in (("watch", True), ("rehearse", settings.rehearsal), ("fixes", settings.plan is not None)):
        if wanted:
            try:
                importlib.import_module(f".{part}", __package__).install(settings)
            except Exception:
                report_fault(part)
