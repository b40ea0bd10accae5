"""Lays out labelled blocks of text on a terminal of any width, colour and encoding."""

from __future__ import annotations

import os
import re
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from .text import one_line, plain

WIDEST = 110  # longer lines are hard to read
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=[KMGT]iB)")
_GLUE = "\ue000"  # a private character, one cell wide
_GUTTER = 9
_NARROW = 56  # below this a label takes a line of its own
_SYMBOLS = "✓✗█░▶×…→·≥≈—–’“”"
_IN_ASCII = str.maketrans(dict(zip(_SYMBOLS, [*"+x#.>x", "...", "->", "-", ">=", *'~--\'""'], strict=True)))


class Screen:
    """Prints wrapped text to a terminal. Rich reads markup only in a `str`, so everything here is printed as `Text`."""

    def __init__(self, file: TextIO) -> None:
        coloured = file.isatty() and not os.environ.get("NO_COLOR")
        self._console = Console(
            file=file, force_jupyter=False, color_system="auto" if coloured else None, soft_wrap=True
        )
        self._encoding = self._console.encoding
        self._symbols = _SYMBOLS.encode(self._encoding, "ignore").decode(self._encoding) == _SYMBOLS
        columns = self._console.width if file.isatty() or "COLUMNS" in os.environ else WIDEST
        self._columns = max(min(columns, WIDEST), 20)
        self._indent = _GUTTER if self._columns >= _NARROW else 2
        self._label: str | None = None
        self.width = self._columns - self._indent

    def text(self, text: str, style: str = "") -> Text:
        """The user's text, or ours, as one line that this terminal can show."""
        text = one_line(text if self._symbols else text.translate(_IN_ASCII))
        return Text(text.encode(self._encoding, "backslashreplace").decode(self._encoding), style)

    def headline(self, mark: str, words: str, style: str) -> None:
        rows = self._wrapped(self.text(" ".join(plain(words).split()), "bold"), self._columns - 2)
        for number, row in enumerate(rows):
            self._console.print(Text.assemble("  " if number else self.text(f"{mark} ", f"bold {style}"), row))

    def block(self, label: str) -> None:
        """Start a block. Nothing is printed for one that gets no lines."""
        self._label = label

    def line(self, *parts: Text | str) -> None:
        """One line that is never broken, so that a path or a command can be copied."""
        gutter = Text(" " * self._indent)
        if self._label is not None:
            self._console.print()
            if self._indent == _GUTTER:
                gutter = Text.assemble("  ", (self._label.ljust(_GUTTER - 2), "bold"))
            else:
                self._console.print(Text(self._label, "bold"))
            self._label = None
        row = Text.assemble(gutter, *parts)
        row.rstrip()
        self._console.print(row)

    def paragraph(self, words: str, style: str = "", *, lead: str = "", tag: Text | None = None) -> None:
        """Wrapped words, hanging from `lead`, with `tag` at the right of their last line."""
        beside = tag is not None and self.width >= 4 * tag.cell_len
        room = self.width - cell_len(lead) - (tag.cell_len + 2 if tag and beside else 0)
        rows = [row for part in plain(words).split("\n") for row in self._wrapped(self.text(part, style), room)]
        if tag and beside:
            rows[-1] = Text.assemble(rows[-1], " " * max(room - rows[-1].cell_len + 2, 2), tag)
        elif tag:
            rows.append(tag)
        for number, row in enumerate(rows):
            self.line(" " * cell_len(lead) if number else self.text(lead), row)

    def clipped(self, words: str, room: int, style: str = "") -> Text:
        text = self.text(words, style)
        if text.cell_len > room:
            text.truncate(max(room - 3, 1))
            text.append("...")
        return text

    def bar(self, share: float, cells: int, style: str) -> Text:
        filled = min(max(round(share * cells), int(share > 0)), cells)
        parts = ("█" * filled, style), ("░" * (cells - filled), "dim"), ("▶" if share > 1 else " ", style)
        return Text.assemble(*(self.text(*part) for part in parts))

    def _wrapped(self, text: Text, room: int) -> list[Text]:
        # A figure stays on the line of its unit.
        text.plain = _BEFORE_UNIT.sub(_GLUE, text.plain)
        rows = list(text.wrap(self._console, max(room, 8), overflow="fold"))
        for row in rows:
            row.plain = row.plain.replace(_GLUE, " ").rstrip()
        return rows
