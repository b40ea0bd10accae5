"""Reads the tracebacks of one process, as Python, IPython and Rich print them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ..frames import ExternalFrame
from .lines import Line

_HEADER = re.compile(r"(Original )?Traceback ?\(most recent")
_PLAIN_START = re.compile(r"File(?: ?[\"“]|$)")
_PLAIN = re.compile(r"File ?[\"“](?P<file>[^\"”]+)[\"”], ?line ?(?P<line>\d{1,9})(?:, ?in ?(?P<function>[\w<>.]+)|$)")
_RICH_START = re.compile(r"/|[A-Za-z]:\\")
_RICH = re.compile(r"(?P<file>\S.{0,400}?\.py):(?P<line>\d{1,9}) ?in ?(?P<function>[\w<>.]+)$")
_IPYTHON = [
    re.compile(r"File (?P<file>[^\"]{1,400}?):(?P<line>\d{1,9})(?:, in (?P<function>[\w<>.]+).*)?$"),
    re.compile(r"(?P<file>(?:Cell|Input) In ?\[\d+\])(?:, line (?P<line>\d{1,9}))?(?:, in (?P<function>[\w<>.]+).*)?$"),
    re.compile(r"(?P<file>\S{1,400}\.py|<ipython-input-[\w-]+>) in (?P<function>[\w<>.]+)"),
]
_LISTED = re.compile(r"\s*(?P<arrow>-*>|❱)?\s*(?P<line>\d{1,9})(?:\s[\s│|]*(?P<source>.*))?$")
_ARROW = re.compile(r"-+> ?\d")
_NAMED_ERROR = re.compile(r"\s*(?:\w+\.)*(?:\w+(?:Error|Exception)|Exception(?=:)|KeyboardInterrupt)(?::|$)")
_ANY_ERROR = re.compile(r"\s*(?:(?:\w+\.)+[A-Z]\w+|(?:[A-Z][a-z]+){2,})(?:: |$)")
_FRAGMENT = re.compile(r"(?!\d+$)[a-z_0-9>]+$")
_WRAPS = 4  # the lines that one frame may be wrapped over
_STRAYS = 4  # the lines of other output that a traceback may hold in a row


@dataclass
class Traceback:
    """Its bounds are indexes into the lines that it was read from."""

    start: int
    end: int
    frames: list[ExternalFrame] = field(default_factory=list)  # outermost first
    error: str | None = None  # the line that names the exception, which is at `end`
    wrapper: str = ""  # such as "Caught KeyError in DataLoader worker process 0."


def read_tracebacks(lines: list[Line]) -> list[Traceback]:
    """Also marks the lines that quote source code as ignored, since code may quote any message."""
    reader = _TracebackParser(lines)
    index = 0
    while index < len(lines):
        index += reader.read(index)
    return [traceback for traceback in reader.tracebacks if traceback.frames or traceback.error]


class _TracebackParser:
    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self.tracebacks: list[Traceback] = []
        self.open: Traceback | None = None
        self.column = 0  # where the last frame's line began, after any prefix that `lines` does not know
        self.listing = False  # whether that frame is followed by numbered lines of source

    def read(self, index: int) -> int:
        """Returns how many lines were used."""
        line = self.lines[index]
        if self.open and index - self.open.end > _STRAYS:
            self.open = None
        if line.ignored:
            return 1
        if header := _HEADER.search(line.text):
            self._begin(index, original=bool(header[1]))
        elif used := self._frame(index):
            return used
        elif not self._source(index):
            self._error(index)
        return 1

    def _begin(self, index: int, original: bool = False) -> Traceback:
        self.open = Traceback(index, index)
        self.column, self.listing = 0, False
        outer = self.tracebacks[-1] if self.tracebacks else None
        if outer and outer.error and (original or ": Caught " in outer.error) and index - outer.end <= _STRAYS:
            wrapper = "".join(line.text for line in self.lines[outer.end : index])
            self.open = Traceback(outer.start, index, self.tracebacks.pop().frames, wrapper=wrapper)
        self.tracebacks.append(self.open)
        return self.open

    def _frame(self, index: int) -> int:
        text = self.lines[index].text
        if plain := _PLAIN_START.search(text):
            match, used = self._unwrapped(_PLAIN, index, plain.start())
        elif self.open and _RICH_START.match(text):
            match, used = self._unwrapped(_RICH, index, 0)
        else:
            match, used = None, 1
        if not match and not plain and (self.open or self._is_listed(index + 1)):
            match, used = next(filter(None, (form.match(text) for form in (*_IPYTHON, _RICH))), None), 1
        if not match:
            return 0
        traceback = self.open or self._begin(index)
        fields = match.groupdict()
        traceback.frames.append(ExternalFrame(fields["file"], int(fields.get("line") or 0), fields["function"] or ""))
        traceback.end = index + used - 1
        self.column, self.listing = (plain.start(), False) if plain else (0, True)
        for line in self.lines[index : index + used]:
            line.ignored, line.progress = True, False
        return used

    def _is_listed(self, index: int) -> bool:
        """Whether IPython's numbered source starts here, as it does in an excerpt that has lost its header."""
        return (
            index < len(self.lines)
            and self.lines[index].text.startswith(("->", "--", "  "))
            and any(_ARROW.match(line.text) for line in self.lines[index : index + _STRAYS])
        )

    def _unwrapped(self, pattern: re.Pattern[str], index: int, column: int) -> tuple[re.Match[str] | None, int]:
        pieces = [
            self.lines[index].text[column:],
            *(line.text.strip() for line in self.lines[index + 1 : index + _WRAPS]),
        ]
        best: tuple[re.Match[str] | None, int] = None, 1
        for used, piece in enumerate(pieces, 1):
            whole = best[0] and best[0]["function"]
            if whole and not _FRAGMENT.match(self.lines[index + used - 1].text):
                break
            if used > 1 and (_PLAIN_START.match(piece) or _NAMED_ERROR.match(piece)):
                break
            if match := pattern.match("".join(pieces[:used])):
                best = match, used
        return best

    def _source(self, index: int) -> bool:
        line, traceback = self.lines[index], self.open
        if not traceback or not traceback.frames:
            return False
        frame = traceback.frames[-1]
        if self.listing and (listed := _LISTED.match(line.text)):
            if listed["arrow"]:
                frame = frame._replace(line=int(listed["line"]), source=listed["source"])
        elif self._is_code(line.text, follows_frame=index == traceback.end + 1 and frame.source is None):
            if frame.source is None and not self.listing:
                frame = frame._replace(source=line.text[self.column :].strip())
        else:
            return False
        traceback.frames[-1], traceback.end = frame, index
        line.ignored, line.progress = True, False
        return True

    def _is_code(self, text: str, follows_frame: bool) -> bool:
        if _NAMED_ERROR.match(text):
            return False
        if text[self.column : self.column + 1].isspace() and text[max(self.column - 2, 0) : self.column].strip() == "":
            return True
        return follows_frame and not self.listing and self.column == 0 and text[0].islower()  # pasted without indents

    def _error(self, index: int) -> None:
        text = self.lines[index].text
        inside = bool(self.open and self.open.frames)
        for candidate in (text, text[max(self.column - 2, 0) :]) if inside else (text,):
            if _NAMED_ERROR.match(candidate) or (inside and _ANY_ERROR.match(candidate)):
                traceback = self.open or self._begin(index)
                traceback.error, traceback.end = candidate.strip(), index
                self.lines[index].progress = False
                self.open = None
                return
