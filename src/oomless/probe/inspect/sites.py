"""Tells the user's code from libraries', and describes where a thread is."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import re
import sys
import sysconfig
import traceback
from types import FrameType, ModuleType, TracebackType
from typing import Iterable, Iterator

from ..events.base import Frame

_PROBE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD = (os.path.dirname(os.__file__) + os.sep, sysconfig.get_path("stdlib") + os.sep)
_SCRIPTS = os.path.dirname(sys.executable or "/nowhere/") + os.sep
_GENERATED = ("torchinductor_", "_remote_module_non_scriptable")
_DEPTH = 48
_MOST_FILES = 200
_SOURCE_LENGTH = 200


def is_probe(file: str) -> bool:
    return file.startswith(_PROBE)


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


@functools.lru_cache(maxsize=None)
def is_user(file: str) -> bool:
    if file in ("<string>", "<stdin>"):  # `python -c`, but also code that libraries generate
        return sys.argv[:1] in (["-c"], ["-"], [""])
    if file.startswith(("<", _SCRIPTS, *_STANDARD)) or is_probe(file) or is_installed(file):
        return False
    torch_folder = os.path.dirname(getattr(sys.modules.get("torch"), "__file__", None) or "/nowhere/") + os.sep
    return not file.startswith(torch_folder) and not any(part in file for part in _GENERATED)


def frames(frame: FrameType | None = None) -> Iterator[FrameType]:
    """Yield the frames from `frame` (by default the caller's) outwards, without the probe's own."""
    frame = frame or sys._getframe(1)
    while frame is not None:
        if not is_probe(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def describe(frame: FrameType, line: int | None = None) -> Frame:
    code = frame.f_code
    return locate(code.co_filename, line or frame.f_lineno or code.co_firstlineno, code.co_name)


def locate(file: str, line: int, function: str = "") -> Frame:
    source = linecache.getline(file, line).strip()[:_SOURCE_LENGTH]
    return Frame(file if file.startswith("<") else os.path.abspath(file), line, function, source, is_user(file))


def stack(frame: FrameType | None = None) -> list[Frame]:
    """Describe the stack, innermost first. It holds no frame objects, which would keep the job's tensors alive."""
    return _trimmed(describe(each) for each in frames(frame))


def stack_of(trace: TracebackType | None) -> list[Frame]:
    steps = [(frame, line) for frame, line in traceback.walk_tb(trace) if not is_probe(frame.f_code.co_filename)]
    return _trimmed(describe(frame, line) for frame, line in reversed(steps))


def user_site(frame: FrameType | None = None) -> Frame | None:
    """The innermost frame in the user's code. Of a program that is itself installed, the innermost outside torch."""
    own = next((each for each in frames(frame) if is_user(each.f_code.co_filename)), None)
    if own is None and not is_user(getattr(sys.modules.get("__main__"), "__file__", None) or "<string>"):
        own = next((each for each in frames(frame) if is_above_torch(each.f_code.co_filename)), None)
    return own and describe(own)


def is_above_torch(file: str) -> bool:
    """Whether it is of a library other than torch."""
    return is_installed(file) and "-packages/torch/" not in file and not is_probe(file)


def line_matching(pattern: str) -> Frame | None:
    """The first line of the user's code that matches, in a running function's file or else in an imported one."""
    running = (frame.f_code.co_filename for frame in frames())
    imported = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType)
    files = (file for file in dict.fromkeys([*running, *imported]) if isinstance(file, str) and file.endswith(".py"))
    search = re.compile(pattern).search
    for file in itertools.islice(filter(is_user, files), _MOST_FILES):
        for number, text in enumerate(linecache.getlines(file), 1):
            if search(text) and not text.lstrip().startswith("#"):
                return locate(file, number)
    return None


def _trimmed(described: Iterable[Frame]) -> list[Frame]:
    return [frame for depth, frame in enumerate(described) if depth < _DEPTH or frame.user][: 2 * _DEPTH]
