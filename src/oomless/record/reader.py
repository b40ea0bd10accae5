"""Reads a record's folder, finished or not."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from ..errors import UserError
from ..probe.events import base
from ..probe.events.job import JobEnded, JobStarted
from . import layout
from .decode import decode
from .model import Record, Variant
from .status import read_status

_LONGEST_LINE = 16 << 20
_WHERE = "Give the folder that `oomless check` or `oomless run` printed, or the one given to --out."


def read_record(folder: Path) -> Record:
    _check_format(folder)
    record = _read(folder)
    if record is None and (folder / layout.COMPARED).is_dir():
        raise UserError(f"{folder} holds a comparison.", f"Give one of the records in {folder / layout.COMPARED}.")
    if record is None:
        raise UserError(f"The record in {folder} holds no job: it was cut off before the command started.", _WHERE)
    record.then = _read(folder / layout.THEN)
    return record


def _check_format(folder: Path) -> None:
    try:
        version = json.loads((folder / layout.MARKER).read_bytes())["format"]
    except OSError:
        raise UserError(f"{folder} is not a record: it has no readable {layout.MARKER}.", _WHERE) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        version = None
    if type(version) is not int or version < 1:
        raise UserError(f"{folder / layout.MARKER} is damaged.", "Copy the record again, or repeat the run.")
    if version > base.FORMAT:
        raise UserError(
            f"The record in {folder} has format {version}, and this oomless reads up to {base.FORMAT}.",
            "Upgrade oomless to read it.",
        )


def _read(folder: Path) -> Record | None:
    paths = sorted(folder.glob(f"{layout.NODES}/*/{base.FILE_NAME}"))
    events = [event for path in paths for event in _events(path)]
    record = Record(filter(None, events), folder=folder.absolute(), undecoded=events.count(None))
    for node in {each.node for each in record.of(JobStarted) if not each.rehearsal} - {
        e.node for e in record.of(JobEnded)
    }:
        record.statuses[node] = status = read_status(folder / layout.NODES / node)
        if status is None or not status.alive:
            record.cut_off[node] = status
    for name in get_args(Variant):
        path = folder / layout.VARIANTS / name
        if path.is_dir() and not path.is_symlink() and (variant := _read(path)):
            record.variants[name] = variant
    return record if record.of(JobStarted) else None


def _events(path: Path) -> Iterator[base.Event | None]:
    """Yield the event of each line that is not blank, or None where it cannot be decoded."""
    try:
        with path.open("rb") as file:
            while line := file.readline(_LONGEST_LINE):
                if event := decode(line):
                    event.node = path.parent.name
                if event or line.strip():
                    yield event
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", "Check the permissions of the record.") from None
