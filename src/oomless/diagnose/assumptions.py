"""The gaps that the user accepts with `--assume FILE:LINE`."""

from __future__ import annotations

import dataclasses
import os
from pathlib import PurePath

from ..errors import UserError
from .model import Gap


def parse_place(text: str) -> tuple[str, int]:
    file, _, line = text.strip().rpartition(":")
    if not file or not line.isdecimal() or not int(line):
        raise UserError(f"--assume is {text!r}.", "Give a gap's place as the report does, such as train.py:120.")
    return os.path.normpath(file), int(line)


def accept(gaps: list[Gap], assumed: list[str]) -> tuple[list[Gap], list[str]]:
    """The gaps, of which those at the assumed places no longer block, and a note on each place."""
    notes = []
    for place in dict.fromkeys(assumed):
        accepted = [gap for gap in gaps if gap.blocks_ok and _is_at(gap, *parse_place(place))]
        gaps = [dataclasses.replace(gap, blocks_ok=False, assumed=True) if gap in accepted else gap for gap in gaps]
        notes.append(
            f"The gap at {place} is assumed to be harmless." if accepted else f"--assume {place} matches no gap."
        )
    return gaps, notes


def _is_at(gap: Gap, file: str, line: int) -> bool:
    """A file may be given by any end of its path."""
    parts = tuple(part for part in PurePath(file).parts if part != "..")
    return gap.line == line and PurePath(gap.file or "").parts[-len(parts) :] == parts
