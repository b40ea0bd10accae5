"""Makes text from logs, scripts and file names safe to show."""

from __future__ import annotations

import re

# Control characters drive a terminal, direction marks reorder what is read, and lone surrogates cannot be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ESCAPED_BYTES = range(0xDC80, 0xDD00)  # how Python holds the bytes of a file name that is not UTF-8


def plain(text: str) -> str:
    """Spell out whatever a terminal would obey rather than show. Line breaks stay."""
    return _UNSAFE.sub(_spell, text.replace("\r\n", "\n")).expandtabs(4)


def one_line(text: str) -> str:
    """As `plain`, for a name or a command, in which a line break could pass for part of the report."""
    return plain(text).replace("\n", "\\n")


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: max(limit - 3, 0)].rstrip() + "..."


def _spell(match: re.Match[str]) -> str:
    code = ord(match[0])
    if code < 0x100 or code in _ESCAPED_BYTES:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}"
