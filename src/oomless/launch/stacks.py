"""Turns the stacks of another process into frames."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Iterable

from ..probe.events.base import Frame
from ..probe.inspect.sites import is_installed, is_probe

_THREAD = re.compile(r"(?:Current thread|Thread) 0x|Stack \(")
_FRAME = re.compile(r'  File "(.*)", line (\d{1,9}|\?\?\?) in (.*)')
_ESCAPE = re.compile(r"\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U00(?:0[0-9a-f]|10)[0-9a-f]{4}")
_STANDARD = re.compile(r"/lib(?:64)?/python3\.\d+t?/|^<frozen ")
_SOURCE_LENGTH = 200


def parse_dump(dump: bytes, folder: str) -> list[list[Frame]]:
    """Reads what faulthandler wrote. The main thread, which it lists last, comes first."""
    threads: list[list[tuple[str, int, str]]] = []
    for line in dump.decode("ascii", "replace").split("\n"):
        if _THREAD.match(line):
            threads.append([])
        elif threads and (match := _FRAME.fullmatch(line)):
            threads[-1].append((_unescape(match[1]), int(match[2].strip("?") or 0), _unescape(match[3])))
    return [stack for places in reversed(threads) if (stack := locate(places, folder))]


def locate(places: Iterable[tuple[str, int, str]], folder: str) -> list[Frame]:
    """Make frames from files, lines and functions.

    Relative paths start at `folder`, and the probe's own frames are left out.
    """
    frames = []
    for file, line, function in places:
        if not is_probe(file):
            path = file if file.startswith("<") else os.path.normpath(os.path.join(folder, file))
            source = linecache.getline(path, line).strip()[:_SOURCE_LENGTH] if os.path.isfile(path) else ""
            frames.append(Frame(path, line, function, source, _is_user(path, function)))
    return frames


def is_standard(file: str) -> bool:
    return bool(_STANDARD.search(file)) and not is_installed(file)


def _is_user(file: str, function: str) -> bool:
    folder = os.path.dirname(file)
    is_entry_point = function == "<module>" and os.path.exists(os.path.join(folder, "python3"))
    return not (file.startswith("<") or is_installed(file) or is_standard(file) or is_entry_point)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[0][2:], 16)), text)
