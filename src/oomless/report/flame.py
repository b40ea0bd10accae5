"""Arranges what a GPU holds as a tree: by module, then by category, then by line."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ..diagnose.model import CATEGORIES, Gpu, Holder
from .gpu_bars import category_label

_SMALLEST = 1e-4  # of the whole: a frame that no zoom would make legible
_DEEPEST = 16


@dataclass
class FlameFrame:
    label: str
    colour: str = "module"  # a class in style.css
    detail: str = ""
    bytes: int = 0
    inner: dict[str, FlameFrame] = field(default_factory=dict)

    @property
    def children(self) -> list[FlameFrame]:
        return sorted(self.inner.values(), key=lambda frame: -frame.bytes)


def flame_graph(allocations: list[Holder]) -> FlameFrame | None:
    root = FlameFrame("all", bytes=sum(each.bytes for each in allocations))
    for holder in allocations:
        frame = root
        for step in _path(holder) if holder.bytes >= root.bytes * _SMALLEST else ():
            frame = frame.inner.setdefault(f"{step.colour} {step.label}", step)
            frame.bytes += holder.bytes
    for frame in root.children:
        _join_chains(frame)
    return root if root.bytes else None


def _path(holder: Holder) -> list[FlameFrame]:
    colour = holder.category if holder.category in CATEGORIES else "other_tensors"
    names = holder.module.split(".")[:_DEEPEST] if holder.module else []
    modules = [FlameFrame(name, detail=".".join(names[:depth])) for depth, name in enumerate(names, 1)]
    path = [*modules, FlameFrame(category_label(colour, Gpu(0, breakdown={"activations": 0})), colour)]
    if holder.file:
        name = re.split(r"[/\\]", holder.file)[-1]
        path.append(FlameFrame(f"{name}:{holder.line}", colour, f"{holder.file}:{holder.line}  {holder.source or ''}"))
    return path


def _join_chains(frame: FlameFrame) -> None:
    """A wrapper that holds only one module shares a row with it."""
    while frame.colour == "module" and [each.colour for each in frame.children] == ["module"]:
        (only,) = frame.children
        frame.label, frame.detail, frame.inner = f"{frame.label}.{only.label}", only.detail, only.inner
    for child in frame.children:
        _join_chains(child)
