"""Shortens the job's loops. docs/check.md says how, and what that can miss."""

from __future__ import annotations

from ...settings import Settings
from .. import budget


def install(settings: Settings) -> None:
    from . import tracer  # it hooks into torch, which importing the arithmetic beside it must not

    budget.configure(settings)
    tracer.install()
