"""Groups the tensors that variables keep by their containers, and finds the line that adds to each."""

from __future__ import annotations

import collections
import re
from types import FrameType
from typing import Iterable

from ...events.base import Frame
from ...events.census import TensorHolder
from ...inspect import sites
from ...inspect.source import source_of
from .blocks import AllocatorBlock, site

_ITEM = re.compile(r"\[\d+\]|\[[^\]]*\d[^\]]*\]")


class Holders:
    def __init__(self) -> None:
        self._groups: dict[tuple[str, str | None], _Group] = collections.defaultdict(_Group)

    def add(
        self,
        path: str,
        inside: str | None,
        own: AllocatorBlock | None,
        saved: list[AllocatorBlock],
        checkpoint: Frame | None,
    ) -> None:
        name = path.partition("[")[0] if checkpoint else _ITEM.split(path)[0]
        self._groups[name, inside].add(path, own, saved, checkpoint)

    def largest(self, callers: list[FrameType]) -> list[TensorHolder]:
        largest = sorted((group.as_kept(*key) for key, group in self._groups.items()), key=lambda kept: -kept.bytes)
        for kept in largest[:2]:
            kept.stored_at = None if kept.inside else _line_that_adds_to(kept, callers)
        return largest


class _Group:
    """The tensors in one variable or container."""

    def __init__(self) -> None:
        self._paths: list[str] = []
        self._own: list[AllocatorBlock] = []
        self._saved: list[AllocatorBlock] = []
        self._checkpoint: Frame | None = None

    def add(self, path: str, own: AllocatorBlock | None, saved: list[AllocatorBlock], checkpoint: Frame | None) -> None:
        self._paths.append(path)
        self._own += [own] if own else []
        self._saved += saved
        self._checkpoint = self._checkpoint or checkpoint

    def as_kept(self, name: str, inside: str | None) -> TensorHolder:
        graph_bytes, several = sum(block.size for block in self._saved), len(self._paths) > 1
        calls = _commonest(block.model_call() for block in self._own + self._saved)
        return TensorHolder(
            name if several else self._paths[0],
            sum(block.size for block in self._own) + graph_bytes,
            graph_bytes,
            len(self._paths),
            self._paths[-1] if several else None,
            _commonest(block.line() for block in self._own),
            calls,
            self._checkpoint,
            inside=inside,
            category=max(self._own + self._saved, key=lambda block: block.size).category,
        )


def _commonest(lines: Iterable[tuple[str, int] | None]) -> Frame | None:
    return next((site(line) for line, _ in collections.Counter(filter(None, lines)).most_common(1)), None)


def _line_that_adds_to(kept: TensorHolder, callers: list[FrameType]) -> Frame | None:
    """Find it by the container's last name, and nearest to where its tensors are made."""
    name = re.findall(r"\w+", _ITEM.split(kept.name)[0].partition("[")[0])[-1]
    near = kept.called_at or kept.made_at
    files = [*([near.file] if near else []), *(frame.f_code.co_filename for frame in callers)]
    for source in filter(None, map(source_of, filter(sites.is_user, dict.fromkeys(files)))):
        lines = sorted(source.lines_adding_to(name))
        if lines:
            return sites.locate(source.file, min(lines, key=lambda line: abs(line - (near.line if near else 0))))
    return None
