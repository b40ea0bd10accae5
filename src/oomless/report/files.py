"""Writes a report into a record's folder."""

from __future__ import annotations

import errno
import os
from pathlib import Path

from ..diagnose.model import Report
from ..errors import UserError
from ..record import layout
from ..record.folder import is_users_report
from .html import to_html
from .json import to_json


def write_report(report: Report, folder: Path) -> None:
    """Write report.json and report.html. Several nodes may share the folder, so each file is replaced whole."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        json_path, html_path = (_free_path(report, folder / name) for name in layout.REPORTS)
        _replace(json_path, to_json(report) + "\n")
        _replace(html_path, to_html(report))
        report.folder = folder
    except OSError as error:
        raise UserError(
            f"Cannot write the report in {folder}: {error.strerror}.", "Name another folder with --out."
        ) from error


def _free_path(report: Report, path: Path) -> Path:
    if not is_users_report(path):
        return path
    spare = path.with_name(layout.SPARE_REPORT.format(path.name))
    if is_users_report(spare):
        raise FileExistsError(errno.EEXIST, f"{path.name} and {spare.name} are files of yours")
    if (note := f"{path.name} is a file of yours, so the report is in {spare.name}.") not in report.notes:
        report.notes.append(note)
    return spare


def _replace(path: Path, text: str) -> None:
    # A process id would not be unique among nodes, and mkstemp would hide the file from the user's group.
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
