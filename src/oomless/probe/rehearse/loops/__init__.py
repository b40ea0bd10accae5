"""Shortens the job's loops. docs/check.md says how, and what that can miss."""

from __future__ import annotations

from ...settings import Settings
from .. import budget


def install(settings: Settings) -> None:
    from . import tracer  # it needs torch, which the arithmetic beside it does not

    budget.configure(settings)
    tracer.install()
