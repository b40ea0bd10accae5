"""Checkpoints in a rehearsal: tells the launcher of the first complete one, and spares the time of writing them."""

from __future__ import annotations

import os
import time
from typing import Any, Callable

import torch

from .. import channel
from ..compat import archives
from ..events.loops import CHECKPOINT_KEPT, CheckpointComplete
from ..hooks import signals, targets
from ..inspect import sites
from ..observe import phases
from ..settings import Settings
from . import values

_SLOW_SECONDS = 0.03
_LONGEST_PAUSE = 600.0

_saves: dict[Any, tuple[bool, str]] = {}  # by place and content: whether saving is slow, and the last path
_unreported = False


def install(settings: Settings) -> None:
    if not settings.full and settings.skip_mode == "all":
        targets.SAVE.intercept(_save)
        if settings.values == "small" and torch.version.cuda and archives.CAN_LEAVE_HOLES:
            targets.WRITE_ARCHIVE.intercept(_write_archive)
    if settings.pause_at_checkpoint:
        signals.checkpoint_saved.connect(_note_checkpoint)
        signals.backward_done.connect(_pause)


def _save(original: Callable[..., None], content: Any, *args: Any, **kwargs: Any) -> None:
    if not (args and isinstance(args[0], (str, os.PathLike)) and isinstance(content, dict) and phases.counts.backwards):
        return original(content, *args, **kwargs)
    path = os.path.abspath(args[0])
    place = (tuple((frame.f_code, frame.f_lineno) for frame in sites.frames()), tuple(content))
    slow, last = _saves.get(place, (False, ""))
    if not slow or not _can_reuse(last, path):
        start = time.monotonic()
        if os.path.isfile(path) and os.stat(path).st_nlink > 1 and last:
            os.unlink(path)  # writing through the link would change the other checkpoint too
        original(content, *args, **kwargs)
        slow = time.monotonic() - start > _SLOW_SECONDS
    _saves[place] = (slow, path)
    return None


def _write_archive(proceed: Callable[..., None], content: Any, writer: Any, *args: Any, **kwargs: Any) -> None:
    """Leave a hole in the file, which reads as zeros, for each large tensor whose values would be synthetic."""
    if phases.current() != "save":
        return proceed(content, writer, *args, **kwargs)
    with values.saving() as unknown:
        return proceed(content, archives.SparseWriter(writer, unknown), *args, **kwargs)


def _can_reuse(last: str, path: str) -> bool:
    """Link `path` to an earlier checkpoint of the same make, which serves as well since the weights are junk."""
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
    """Wait for the launcher to keep the checkpoint. Once training has resumed, all its files are written."""
    global _unreported
    answer = os.path.join(channel.folder, CHECKPOINT_KEPT)
    if _unreported and not os.path.exists(answer):
        channel.emit(CheckpointComplete())
        deadline = time.monotonic() + _LONGEST_PAUSE
        while not os.path.exists(answer) and time.monotonic() < deadline:
            time.sleep(0.02)
    _unreported = False
