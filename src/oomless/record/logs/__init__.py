"""Finds the messages about memory and hangs in a log: bytes → text → lines → tracebacks → sightings."""

from __future__ import annotations

from ..inputs import Input
from .decoding import read_text
from .lines import split_lines
from .sightings import Log, find_sightings


def read_log(source: Input) -> Log:
    lines = split_lines(read_text(source))
    sightings = find_sightings(lines)
    return Log(lines, sightings, [line.number for line in lines if line.progress], source.damaged)
