"""Finds the messages about memory and hangs in a log: bytes → text → lines → tracebacks → matches."""

from __future__ import annotations

from ..inputs import Input
from .decoding import read_text
from .lines import split_lines
from .matches import Log, find_matches


def read_log(source: Input) -> Log:
    lines = split_lines(read_text(source))
    matches = find_matches(lines)
    return Log(lines, matches, [line.number for line in lines if line.progress], source.damaged)
