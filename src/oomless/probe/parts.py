"""Installs the probe's parts one by one, so that one that fails leaves the others working."""

from __future__ import annotations

import importlib
from typing import Any, Iterable

from .guard import report_fault


def install_parts(package: str, names: Iterable[str], *arguments: Any) -> None:
    """Import each module of the package and call its `install`, unless a feature in its `NEEDS` does not work."""
    for name in names:
        try:
            part = importlib.import_module(f".{name}", package)
            if all(feature.works() for feature in getattr(part, "NEEDS", ())):
                part.install(*arguments)
        except Exception:
            report_fault(f"{package}.{name}".partition(".")[2])
