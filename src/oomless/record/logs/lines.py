"""Splits a log into lines, and takes off what terminals, launchers and loggers put around them."""

from __future__ import annotations

import html
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

_LONGEST = 2000  # a longer line is read as if it were wrapped, which bounds the work of every pattern
_MOST_TAGS = 4

_ESCAPE = r"(?:\x1b|\ufffd|␛|←|\^\[|#033|\\033|\\x1b|\\u001b)"
_STYLING = re.compile(
    rf"{_ESCAPE}\[[0-9;?]{{0,40}}[A-Za-z]|\x1b\][^\x07\x1b\n]{{0,500}}(?:\x07|\x1b\\)|\x1b\(B|\[[0-9;]{{1,20}}m(?![a-z]*\])"
    r"|[\ufeff\u200b\xad]"
)
_BREAK = re.compile(r"\r*\n|[\r\x08\x0c]+|\^M|#015|#012|<br ?/?>")
_BAR_END = re.compile(r"\[\d+:\d\d(?::\d\d)?(?:<[\d:?]+)?, *[\d.?]+ ?[\w ]{0,12}/[^\]\n]{0,400}\]")
_ALARM = re.compile(r"memory|error|kill|timeout", re.IGNORECASE)
_PROGRESS = re.compile(r"\d% ?\||━|\b(?:epoch|step|iter|iteration|batch)\b\W{1,3}\d|loss\W{1,4}\d", re.IGNORECASE)
_JSON_START = re.compile(r'\s*[\[,]?(?=\{\s*")')
_JSON_TEXT = ("log", "message", "msg", "MESSAGE", "textPayload", "data", "text", "exc_info", "exception")
_QUOTED_LINE = re.compile(r'\s*(?:"\w+": )?(".*"),?$')

_LEVEL = r"(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL|FATAL)"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
# Tags that say which process wrote a line.
_WRITERS = [
    r"\[(?:[Rr]ank|RANK|default)[ :_]{0,2}(?P<rank>\d{1,6})\]",
    r"\[\d+,(?P<mpi>\d{1,6})\]<std(?:out|err)>",
    r" {0,3}(?P<task>\d{1,5})(?=: |:$)",  # srun --label
    r"\((?:[\w.=]+ ){0,2}pid=\d+[^)]{0,40}\)",  # Ray, vLLM
    r"(?:[a-z][\w.-]{0,40}\d|\d{1,3}(?:\.\d{1,3}){3})(?=: |:$)",  # pdsh
    r"[a-z][\w.-]{0,40}[-_]\d+ +(?=\|)",  # Docker Compose
    r"\[pod/[\w./-]+\]",
]
_DECORATIONS = [
    rf"(?:\d{{2,4}}[-/.]\d\d(?:[-/.]\d{{2,4}})?[T _])?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?(?: std(?:out|err) [FP])?",
    rf"[A-Z][a-z]{{2}} [ \d]\d {_CLOCK}(?: [\w.-]+ [\w.-]+(?:\[\d+\])?(?=:))?",  # syslog
    rf"[IWEF]\d{{4}} {_CLOCK} +\d+ \S+\]",  # glog
    rf"\[[^\]<]{{0,40}}{_CLOCK}[^\]<]{{0,80}}\]",
    r"\[ *\d+\.\d{6}\]|\d+\.\ds\s+\d+(?=\s)",  # dmesg, Kaggle
    rf"(?:[\w.]+ [-|] )?{_LEVEL}\b(?::[\w.]+(?=:)| +(?=\|)| - [\w.]+(?= - ))?|\[{_LEVEL} *(?:\|[^\]]*)?\]",
    r"\[?[\w./]+\.py:\d+(?::\w+)?\]|\[[a-z_][\w.]*\](?=\[)|[\w.]+:[\w<>]+:\d+(?= - )",
    r"\s*[│┃║]|\s*\|(?= |$)|>(?= (?!\s*\d)|$)|E(?=   )",  # boxes, quotations and pytest
]
_PREFIX = re.compile(rf"(?:(?P<writer>{'|'.join(_WRITERS)})|{'|'.join(_DECORATIONS)})(?: ?[-|](?: |$)|: ?|\s?)")
_COLAB_LINK_END = "](https://localhost:8080/#)"  # a path that is copied from Colab comes as a Markdown link
_BOX_END = " \t│┃║"


@dataclass
class Line:
    number: int  # among the lines that were kept
    text: str
    prefix: str  # what was taken off before the text
    writer: str  # the tag of the process that wrote it. A line without one goes with the line before
    rank: int | None
    progress: bool  # shows that training was under way
    ignored: bool  # a progress bar or quoted source code, in which no message is looked for


def split_lines(text: str) -> list[Line]:
    lines: list[Line] = []
    writers: dict[tuple[str, ...], tuple[str, ...]] = {}  # the last line's tags, by each start of them
    rank = None
    for raw in _raw_lines(text):
        start = 0
        tags: list[str] = []
        while prefix := _PREFIX.match(raw, start):
            start = prefix.end()
            # NCCL's "[Rank 0]" counts within a process group, so PyTorch's "[rank2]" before it is the writer.
            if prefix["writer"] and not (prefix["rank"] and "[rank" in raw[: prefix.start()]):
                number = prefix["rank"] or prefix["mpi"] or prefix["task"]
                rank = int(number) if number else rank if tags else None
                tags.append(number or prefix["writer"])
        own = tuple(tags[:_MOST_TAGS])
        writers.update((own[:length], own) for length in range(len(own)))
        writer = " ".join(writers.get(own, own))
        body = raw[start:].rstrip(_BOX_END)
        if raw.lstrip().startswith("|"):
            body = body.removesuffix("|").rstrip()
        if body:
            bar = bool(_BAR_END.search(body)) and not _ALARM.search(body[: body.rfind("[")])
            lines.append(Line(len(lines), body, raw[:start], writer, rank, bar or bool(_PROGRESS.search(body)), bar))
    return lines


def _raw_lines(text: str) -> Iterator[str]:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    if "&quot;" in text or "&lt;" in text or "&nbsp;" in text:
        text = re.sub(r"&(?:[a-z]{2,4}|#x?\w{2,3});", lambda entity: html.unescape(entity[0]), text).replace(
            "\xa0", " "
        )
    if _COLAB_LINK_END in text:
        text = re.sub(rf"\[([^\]\n]{{1,400}}){re.escape(_COLAB_LINK_END)}", r"\1", text)
    unquoted = "\n".join(map(_unquoted, text.split("\n")))
    for line in _BREAK.split(_BAR_END.sub("\\g<0>\n", _STYLING.sub("", unquoted))):
        yield from (line[start : start + _LONGEST] for start in range(0, len(line), _LONGEST))


def _unquoted(line: str) -> str:
    """What was printed, if the line holds it as JSON (Docker, Kaggle, a notebook) or as a Python repr."""
    try:
        if start := _JSON_START.match(line):
            fields = json.JSONDecoder().raw_decode(line, start.end())[0]
            if isinstance(fields.get("fields"), dict):  # Rust's tracing, as in TGI
                fields = fields["fields"]
            return "\n".join(fields[key] for key in _JSON_TEXT if isinstance(fields.get(key), str)) or line
        if "\\" in line and (quoted := _QUOTED_LINE.match(line.rstrip())):
            return json.loads(quoted[1])
    except (ValueError, RecursionError):
        pass
    return line.replace("\\n", "\n").replace('\\"', '"') if "call last):\\n" in line else line
