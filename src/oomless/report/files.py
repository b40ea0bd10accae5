"""Writes a report into a record's folder."""

from __future__ import annotations

import os
from pathlib import Path

from ..diagnose.model import Report
from ..errors import UserError
from .html import to_html
from .json import to_json


def write_report(report: Report, folder: Path) -> None:
    """Write report.json and report.html. Several nodes may share the folder, so each file is replaced whole."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _replace(folder / "report.json", to_json(report) + "\n")
        _replace(folder / "report.html", to_html(report))
        report.folder = folder
    except OSError as error:
        raise UserError(
            f"Cannot write the report in {folder}: {error.strerror}.", "Name another folder with --out."
        ) from error


def _replace(path: Path, text: str) -> None:
    # A process id would not be unique among nodes, and mkstemp would hide the file from the user's group.
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
