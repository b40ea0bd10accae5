"""Tells whether a thread is running one of the lines that a plan names."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType
from typing import Any

_FIRST_FOLDER = os.getcwd()  # Python 3.8 knows its script by a relative path


class CallSites:
    def __init__(self, sites: list[dict[str, Any]]) -> None:
        self._labels = {(site["file"], site["line"]): label(site) for site in sites}
        self._lines = {line for _, line in self._labels}

    def current(self) -> tuple[str | None, list[FrameType]]:
        """The site's label, and the frames that it has called, innermost first."""
        frame: FrameType | None = sys._getframe(1)
        called: list[FrameType] = []
        while frame is not None:
            if frame.f_lineno in self._lines:
                found = self._labels.get((_real(frame.f_code.co_filename), frame.f_lineno))
                if found is not None:
                    return found, called[1:]  # the caller's own frame would keep itself alive
            called.append(frame)
            frame = frame.f_back
        return None, []


def label(site: dict[str, Any]) -> str:
    return f"{os.path.basename(site['file'])}:{site['line']}"


@functools.lru_cache(maxsize=None)
def _real(file: str) -> str:
    return os.path.realpath(os.path.join(_FIRST_FOLDER, file))
