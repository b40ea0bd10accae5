"""How a plan names a block: the model's class, the path to a module in it, and for a Sequential perhaps a slice."""

from __future__ import annotations

import re
from typing import NamedTuple

_NAME = re.compile(r"(\w+)((?:\.[^.\[\]]+)*)(?:\[([0-9]{1,9}):([0-9]{1,9})\])?")


class BlockName(NamedTuple):
    model: str
    path: tuple[str, ...]
    layers: range | None


def parse_block(name: str) -> BlockName | None:
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    layers = range(int(match[3]), int(match[4])) if match[3] else None
    if layers is not None and not layers:
        return None
    return BlockName(match[1], tuple(match[2].split(".")[1:]), layers)
