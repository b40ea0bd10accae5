"""Finds each known message in a log, with its figures and its traceback."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, islice

from ..frames import ExternalFrame
from .figures import Figures, read_figures
from .lines import Line
from .patterns import ECHO, ERROR, LOG_PATTERNS, ErrorPattern
from .tracebacks import Traceback, read_tracebacks

_DROPPED = bytes(range(33)) + b"\"'`*|\\\x7f"
_MOST = 100  # matches of one pattern by one process
_REACH = 4000  # squashed characters in which a message's figures may lie: 64 processes can be listed among them
_ERROR_LINES = 8  # lines that an exception's message may span
_WITH_FIGURES = {"allocator", "block_limit", "caught", "nccl", "host_allocator", "kernel", "ray", "busy_at_start"}
_NEXT_MESSAGE = re.compile(r"triedto(re)?allocate|wouldexceedallowed|mpsbackend|oom_reaper")
_RANK = re.compile(r"(?:\[|_)rank:?(\d{1,6})")
_GOES_ON = re.compile(r"[a-z]+[ .,]")
_SENTENCE_END = (".", ")", "!", "?", ">", "]")


@dataclass
class LogMatch:
    pattern: ErrorPattern
    line: int  # Line.number
    start: int  # of its traceback, if that comes first
    message: str
    squashed: str  # from the start of the message to the next of its kind
    figures: Figures = field(default_factory=Figures)
    frames: tuple[ExternalFrame, ...] = ()  # outermost first
    raised: bool = False  # printed as an exception, not by the script
    wrapper: str = ""  # squashed
    writer: str = ""
    rank: int | None = None


@dataclass
class Log:
    lines: list[Line]
    matches: list[LogMatch]  # in the log's order
    progress: list[int]  # the numbers of the lines that show training under way
    truncated: bool


def squash(text: str) -> str:
    return text.encode("ascii", "ignore").translate(None, _DROPPED).lower().decode()


def find_matches(lines: list[Line]) -> list[LogMatch]:
    """Find the known messages in a log.

    Each process's lines are read apart, so that interleaved ranks do not break each other's messages.
    """
    by_writer = defaultdict(list)
    for line in lines:
        by_writer[line.writer].append(line)
    matches = [match for own in by_writer.values() for match in _ProcessOutput(own).matches()]
    return sorted(matches, key=lambda match: match.line)


class _ProcessOutput:
    """What one process wrote. Positions are offsets into its squashed text, and indexes are into its lines."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self.tracebacks = read_tracebacks(lines)
        self.starts = [traceback.start for traceback in self.tracebacks]
        pieces = ["" if line.ignored else squash(line.text) for line in lines]
        self.text = "".join(pieces)
        self.offsets = [0, *accumulate(map(len, pieces))]
        self.known = bytearray(len(self.text) + 1)  # the positions that a pattern has matched

    def matches(self) -> Iterator[LogMatch]:
        explained = set()
        for pattern in (pattern for pattern in LOG_PATTERNS if pattern.may_be_in(self.text)):
            for start, end in islice(self._matches(pattern), _MOST):
                traceback = self._traceback_of(self._index(start), 0 if pattern.outside else _ERROR_LINES)
                if any(self.known[start:end]) or not self._is_in_place(pattern, start, traceback):
                    continue
                self.known[start:end] = b"\1" * (end - start)
                if traceback and pattern.weight not in ("remark", "warning"):
                    explained.add(traceback.end)
                yield self._match(pattern, start, end, traceback)
        errors = [traceback for traceback in self.tracebacks if traceback.error and traceback.end not in explained]
        for traceback in errors[:_MOST] + errors[_MOST:][-_MOST:]:
            start, end = self.offsets[traceback.end : traceback.end + 2]
            echo = re.search(ECHO.regex.replace(" ", ""), self.text[start:end])
            yield self._match(ECHO if echo else ERROR, start, end, traceback)

    def _matches(self, pattern: ErrorPattern) -> Iterator[tuple[int, int]]:
        if not pattern.whole_line:
            return (match.span() for match in re.finditer(pattern.regex.replace(" ", ""), self.text))
        search = re.compile(pattern.regex).search
        found = (index for index, line in enumerate(self.lines) if not line.ignored and search(line.text))
        return ((self.offsets[index], self.offsets[index + 1]) for index in found)

    def _is_in_place(self, pattern: ErrorPattern, start: int, traceback: Traceback | None) -> bool:
        index = self._index(start)
        line = self.lines[index]
        if pattern.name == "vague" and any(self.known[self.offsets[index] : self.offsets[index + 1]]):
            return False
        return bool(
            re.search(pattern.under, self._context(traceback))
            and re.search(pattern.after.replace(" ", ""), self.text[max(start - _REACH, 0) : start])
            and re.search(pattern.on_line, (line.prefix + line.text).lower())
        )

    def _index(self, position: int) -> int:
        return min(bisect_right(self.offsets, position), len(self.lines)) - 1

    def _traceback_of(self, index: int, reach: int) -> Traceback | None:
        """The traceback whose error the line is, or is part of."""
        place = bisect_right(self.starts, index)
        if not place:
            return None
        traceback = self.tracebacks[place - 1]
        near = 0 <= index - traceback.end <= (reach if traceback.error else min(reach, 2))
        return traceback if near and not any(line.progress for line in self.lines[traceback.end : index]) else None

    def _frames_after(self, index: int) -> list[ExternalFrame]:
        """The frames of a traceback that closely follows the line.

        A script that logs an error often prints the traceback after it.
        """
        for traceback in self.tracebacks[bisect_right(self.starts, index) :][:1]:
            if not traceback.error and traceback.start - index <= _ERROR_LINES:
                return traceback.frames
        return []

    @staticmethod
    def _context(traceback: Traceback | None) -> str:
        if not traceback:
            return ""
        frames = (f"{frame.path} {frame.function} {frame.source}" for frame in traceback.frames[-12:])
        return " ".join([*frames, traceback.wrapper, traceback.error or ""]).lower()

    def _match(self, pattern: ErrorPattern, start: int, end: int, traceback: Traceback | None) -> LogMatch:
        index = self._index(start)
        squashed = self._extent(start, end)
        figures, length = read_figures(squashed) if pattern.name in _WITH_FIGURES else (Figures(), 0)
        last = self._index(max(end, start + length) - 1)
        first = traceback.end if traceback and traceback.error and index - traceback.end <= 2 else index
        line = self.lines[index]
        named_rank = _RANK.search(squash(line.prefix) + self.text[self.offsets[index] : end + 20])
        return LogMatch(
            pattern,
            line.number,
            self.lines[traceback.start].number if traceback else line.number,
            self._message(first, max(last, first)),
            squashed,
            figures,
            tuple((traceback and traceback.frames) or ([] if pattern.outside else self._frames_after(last))),
            raised=bool(traceback),
            wrapper=squash(traceback.wrapper) if traceback else "",
            writer=line.writer,
            rank=int(named_rank[1]) if named_rank else None if pattern.outside else line.rank,
        )

    def _extent(self, start: int, end: int) -> str:
        """The text of a message. It stops at the next one with figures, so that one that was cut short borrows none."""
        text = self.text[start : start + _REACH]
        own: set[str] = set()
        for mark in _NEXT_MESSAGE.finditer(text):
            if mark[0] in own or mark[0] == "oom_reaper" or (own and mark[0] != "triedtoallocate"):
                return text[: max(mark.start(), end - start)]
            own.add(mark[0])
        return text

    def _message(self, first: int, last: int) -> str:
        texts = [line.text.strip() for line in self.lines[first : last + 1] if not line.ignored]
        for line in self.lines[last + 1 : last + 3]:  # the rest of a wrapped sentence
            if not texts or texts[-1].endswith(_SENTENCE_END) or line.progress or not _GOES_ON.match(line.text):
                break
            texts.append(line.text)
        return "\n".join(texts[: 2 * _ERROR_LINES])
