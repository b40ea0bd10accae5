"""A report as JSON."""

from __future__ import annotations

import json
import math
from dataclasses import asdict
from typing import Any

from ..diagnose.model import Report


def to_json(report: Report) -> str:
    """Strict JSON in ASCII, so that any parser reads it and any locale prints it."""
    fields = _strict(asdict(report))
    return json.dumps({"schema": fields.pop("schema"), **fields}, indent=2)


def _strict(value: Any) -> Any:
    """Convert a value to strict JSON. A finding's evidence is free-form, and may hold what JSON has no word for."""
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, (str, int)) else str(value)
