"""Checkpoints in a rehearsal: tells the launcher of the first complete one, and spares the time of writing repeats."""

from __future__ import annotations

import os
import time
from typing import Any, Callable

import torch

from .. import channel, sites
from ..events.loops import CHECKPOINT_KEPT, CheckpointComplete
from ..patch import around
from ..settings import Settings
from ..watch import phases, signals

_SLOW_SECONDS = 0.03
_LONGEST_PAUSE = 600.0

_saves: dict[Any, tuple[bool, str]] = {}  # by place and content: whether saving is slow, and the last path
_unreported = False


def install(settings: Settings) -> None:
    if not settings.full and settings.cuts == "all":
        around(torch, "save", _save)
    if settings.pause_at_checkpoint:
        signals.checkpoint_saved.connect(_note_checkpoint)
        signals.backward_done.connect(_pause)


def _save(original: Callable[..., None], content: Any = None, *args: Any, **kwargs: Any) -> None:
    if not (args and isinstance(args[0], (str, os.PathLike)) and isinstance(content, dict) and phases.counts.backwards):
        return original(*args, **kwargs) if "obj" in kwargs else original(content, *args, **kwargs)
    path = os.path.abspath(args[0])
    place = (tuple((frame.f_code, frame.f_lineno) for frame in sites.frames()), tuple(content))
    slow, last = _saves.get(place, (False, ""))
    if not slow or not _stands_in(last, path):
        start = time.monotonic()
        if os.path.isfile(path) and os.stat(path).st_nlink > 1 and last:
            os.unlink(path)  # writing through the link would change the other checkpoint too
        original(content, *args, **kwargs)
        slow = time.monotonic() - start > _SLOW_SECONDS
    _saves[place] = (slow, path)
    return None


def _stands_in(last: str, path: str) -> bool:
    """The weights are junk anyway, so an earlier checkpoint of the same make serves as well."""
    try:
        if last != path:
            os.link(last, path)
        return os.path.isfile(path)
    except OSError:
        return False


def _note_checkpoint(_path: str | None) -> None:
    global _unreported
    _unreported = _unreported or phases.counts.backwards > 0


def _pause() -> None:
    """Once training has resumed, all files of the checkpoint are written, by all ranks."""
    global _unreported
    answer = os.path.join(channel.folder, CHECKPOINT_KEPT)
    if _unreported and not os.path.exists(answer):
        channel.emit(CheckpointComplete())
        deadline = time.monotonic() + _LONGEST_PAUSE
        while not os.path.exists(answer) and time.monotonic() < deadline:
            time.sleep(0.02)
    _unreported = False
