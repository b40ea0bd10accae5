"""Byte counts as people write and read them."""

from __future__ import annotations

import re

from .errors import UserError

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40

_SIZE = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*([kmgt])(?:i?b)?\s*", re.IGNORECASE | re.ASCII)
_UNITS = {"k": KIB, "m": MIB, "g": GIB, "t": TIB}


def is_size(text: str) -> bool:
    return _SIZE.fullmatch(text) is not None


def parse_size(text: str) -> int:
    """Read `11GiB`, `512 MiB` or `24G`. Units are binary however they are spelt, as makers of memory mean them."""
    match = _SIZE.fullmatch(text)
    size = int(float(match[1]) * _UNITS[match[2].lower()]) if match else 0
    if size <= 0:
        raise UserError(f"{text!r} is not a size.", "Give a number above zero with a unit, such as 16GiB or 512MiB.")
    return size


def format_size(size: float | None) -> str:
    if size is None:
        return "unknown"
    if abs(size) >= TIB:
        return f"{size / TIB:,.1f} TiB"
    if abs(size) >= GIB:
        return f"{size / GIB:.1f} GiB"
    if abs(size) >= MIB:
        return f"{size / MIB:.0f} MiB"
    if abs(size) >= KIB:
        return f"{size / KIB:.0f} KiB"
    return f"{size:.0f} B"
