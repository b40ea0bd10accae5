"""Shortens the job's loops. docs/check.md says how, and what that can miss."""

from __future__ import annotations

from ...settings import Settings
from .. import budget
from . import tracer


def install(settings: Settings) -> None:
    budget.configure(settings)
    tracer.install()
