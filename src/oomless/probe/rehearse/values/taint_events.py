"""Records where synthetic values could have changed what the script did."""

from __future__ import annotations

import math
import sys
import threading
from types import FrameType
from typing import Any, Hashable

from ...channel import emit
from ...events.values import GenerationProlonged, InventedRead, NotComputed, ShapeInvented
from ...guard import guarded
from ...inspect import sites
from ...observe.recovery import Catch
from . import tainted_exits
from .dispatch import state

_PLACES = 200
HARMLESS_FILES = ("/torch/_tensor_str.py", "/torch/nn/modules/_functions.py")  # printing; SyncBatchNorm's counts

_reads: set[Hashable] = set()
_shapes: dict[Hashable, int] = {}
_generations: set[Hashable] = set()
_not_computed: set[str] = set()


def _user_frames(frame: FrameType) -> list[FrameType]:
    return [each for each in sites.frames(frame) if sites.is_user(each.f_code.co_filename)]


def _place(frames: list[FrameType]) -> Hashable:
    return tuple((frame.f_code.co_filename, frame.f_lineno) for frame in frames)


@guarded
def note_read(frame: FrameType | None) -> None:
    if frame is None:
        return
    users = _user_frames(frame)
    place = _place([frame, *users])
    if place not in _reads and len(_reads) < _PLACES:
        _reads.add(place)
        emit(InventedRead(sites.describe(frame), sites.describe(users[0]) if users else None, Catch(frame).site))
        tainted_exits.learn(users)
        if not _not_computed:
            not_computed("a value that the job read", "it came from a kernel outside PyTorch's operators, or from none")
    tainted_exits.watch(users)


@guarded
def note_shape(operator: str, shape: Any, frame: FrameType | None) -> None:
    if frame is None or frame.f_code.co_filename.endswith(HARMLESS_FILES):  # backward only repeats shapes
        return
    users = _user_frames(frame)[:1]
    place, count = (operator, _place([frame, *users])), math.prod(shape)
    if count > 2 * _shapes.get(place, -1) and (place in _shapes or len(_shapes) < _PLACES):
        _shapes[place] = count
        emit(ShapeInvented(operator, list(shape), sites.describe(users[0]) if users else None, sites.describe(frame)))


@guarded
def note_generation(frame: FrameType | None) -> None:
    site = sites.user_site(frame)
    if site and (site.file, site.line) not in _generations and len(_generations) < _PLACES:
        _generations.add((site.file, site.line))
        emit(GenerationProlonged(site))


@guarded
def not_computed(operator: str, reason: str) -> None:
    if state.exact and operator not in _not_computed:
        _not_computed.add(operator)
        site = sites.user_site() or sites.user_site(sys._current_frames().get(threading.main_thread().ident or 0))
        emit(NotComputed(operator, reason.partition("\n")[0][:160], site))
