"""Applies a plan from outside the script.

Each fix has a precondition. Where it does not hold, the fix is declined and the job goes on without it, or the job
gets an exception. It never computes something else in silence.
"""

from __future__ import annotations

from ..parts import install_parts
from ..settings import Settings
from .table import FIXES, is_on


def install(settings: Settings) -> None:
    plan = settings.plan or {}
    parts = {fix.part for key, fix in FIXES.items() if fix.part and is_on(plan.get(key))}
    install_parts(__name__, sorted(parts | ({"passes"} if plan.get("survey") else set())), plan, settings)
